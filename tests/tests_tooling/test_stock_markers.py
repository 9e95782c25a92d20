import pytest

from lightning_tpu.isolation import run_in_fork
from support.stock import fits_any_failure, has_reason


def test_only_the_errors_own_words_count():
    def leak():
        raise ValueError("rows " + "were lost")  # never fused

    failure = run_in_fork(leak, 30)
    assert has_reason(failure, "rows were lost")
    assert [word for word in ("leak", "fused", "stock_markers") if word in failure and has_reason(failure, word)] == []
    assert not has_reason(None, "hangs")


@pytest.mark.parametrize("reason", ["Error", "hangs|AssertionError", "NoneType", "torch_xla", ".*"])
def test_a_reason_that_fits_any_failure_is_found(reason):
    assert fits_any_failure(reason)
    assert not fits_any_failure("hangs|mismatched collectives")
