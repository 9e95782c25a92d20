"""Whether a test has failed on stock Lightning for the reason that its `stock` marker gives."""

import re

# Source lines and the names of files and tests hold the expected words whether or not those have failed
_NOT_SAID = re.compile(r'(?m)^    .*$|^  File ".*", line \d+, in .*$|File ".*"|\btest_\w+')
_UNRELATED = """Traceback (most recent call last):
AssertionError: assert 2 == 1
TypeError: 'NoneType' object is not callable
RuntimeError: an exception in torch_xla or lightning
"""


def has_reason(failure, reason):
    return bool(re.search(reason, _NOT_SAID.sub("", failure or ""), re.DOTALL))


def fits_any_failure(reason):
    return has_reason(_UNRELATED, reason)
