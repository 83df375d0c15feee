"""What a pickle depends on."""

import pickle
import pickletools


def our_names_in_pickle(value):
    """The classes and functions of torch_ops that a pickle of the value names."""
    # This is the protocol of torch.save, in which each name is the argument of one instruction.
    instructions = pickletools.genops(pickle.dumps(value, protocol=2))
    names = {name.replace(" ", ".") for code, name, _ in instructions if code.name == "GLOBAL"}
    return {name for name in names if name.startswith("torch_ops")}
