"""What a pickle records."""

import io
import pickle


def our_names_in_pickle(value):
    """The classes and functions of torch_ops that a pickle of the value names."""
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    for protocol in (2, pickle.HIGHEST_PROTOCOL):  # torch.save uses 2.
        Recorder(io.BytesIO(pickle.dumps(value, protocol))).load()
    return {name for name in names if name.startswith("torch_ops")}
