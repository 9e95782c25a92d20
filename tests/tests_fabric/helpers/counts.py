def count(name):
    """How often torch_xla has done something in this process."""
    import torch_xla.core.xla_model as xm
    import torch_xla.debug.metrics as counters

    xm.wait_device_ops()
    return (counters.metric_data(name) or [0])[0]


def record_all_reduces():
    """A list that gets an entry for each all-reduce that this process traces from now on."""
    import torch_xla.core.xla_model as xm

    calls, all_reduce = [], xm.all_reduce

    def record(*args, **kwargs):
        calls.append(args[0])
        return all_reduce(*args, **kwargs)

    xm.all_reduce = record
    return calls
