"""All that exists only so that the files of earlier releases open. So does csrc/legacy."""
