"""``lightning-tpu check``: runs a script's first steps as one rank of a TPU, and compiles its graphs for that TPU.

``command`` drives it. The package ``script`` is what runs inside the script's processes, and ``records`` is how that
reports back. ``tpu_compiler`` is the only module that loads libtpu, in a process of its own.
"""
