import threading

_siblings, _lock = threading.Barrier(2), threading.Lock()


def count(name):
    """How often torch_xla has done something for each rank of this process. All of those must call it."""
    import torch_xla
    import torch_xla.core.xla_model as xm
    import torch_xla.debug.metrics as counters
    import torch_xla.runtime as xr

    ranks = xr.addressable_device_count() if xr.world_size() > 1 else 1
    meet = _siblings.wait if ranks > 1 else lambda: None
    xm.wait_device_ops(xm.xla_real_devices([str(torch_xla.device())]))
    meet()
    total = (counters.metric_data(name) or [0])[0]
    meet()
    return total / ranks


def record_all_reduces():
    """A list that gets an entry for each all-reduce that this rank traces from now on."""
    import torch_xla.core.xla_model as xm

    def record(*args, **kwargs):
        if threading.current_thread() is thread:
            calls.append(args[0])
        return all_reduce(*args, **kwargs)

    calls, thread = [], threading.current_thread()
    with _lock:
        all_reduce, xm.all_reduce = xm.all_reduce, record
    return calls
