"""Changes entries in the CPU plugin's table of functions, which PJRT's C API lays out as words."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

_Words = ctypes.POINTER(ctypes.c_size_t)
_Function = ctypes.CFUNCTYPE(ctypes.c_size_t, _Words)  # takes a structure, and returns an error or 0
_CREATE_CLIENT, _COUNT_OUTPUTS, _OUTPUT_MEMORY_KINDS = 15, 49, 52
_EXTENSIONS, _INTEGER_OPTION, _HOST_ALLOCATOR = 1, 1, 23
_in_use: list[Any] = []  # the plugin holds their addresses


def adapt(path: str, on_start: Callable[[], None]) -> None:
    """Makes the plugin show one device, as a rank has, say where a compiled graph's outputs are, and pin memory."""
    get_table = ctypes.CDLL(path).GetPjrtApi
    get_table.restype = _Words
    table = get_table()
    create, count_outputs = _Function(table[_CREATE_CLIENT]), _Function(table[_COUNT_OUTPUTS])
    name = ctypes.create_string_buffer(b"cpu_device_count")
    option = _structure(ctypes.addressof(name), len(name.value), _INTEGER_OPTION, 1, 1)

    def create_client(arguments: Any) -> int:
        on_start()
        arguments[2], arguments[3] = ctypes.addressof(option), 1
        return create(arguments)

    def tell_memory_kinds(arguments: Any) -> int:
        question = _structure(arguments[2], 0)
        error = count_outputs(question)
        arguments[3], arguments[4], arguments[5] = question[3], *map(ctypes.addressof, _on_device(question[3]))
        return error

    for index, function in ((_CREATE_CLIENT, create_client), (_OUTPUT_MEMORY_KINDS, tell_memory_kinds)):
        table[index] = _address(_Function(function))
    table[_EXTENSIONS] = _address((ctypes.c_size_t * 4)(32, _HOST_ALLOCATOR, table[_EXTENSIONS], _address(_allocate)))
    _in_use.append(name)


@_Function
def _allocate(arguments: Any) -> int:
    """Ordinary memory stands for pinned."""
    libc, pointer = ctypes.CDLL(None), ctypes.c_void_p()
    libc.posix_memalign(ctypes.byref(pointer), ctypes.c_size_t(64), ctypes.c_size_t(arguments[3]))
    arguments[5], arguments[6] = pointer.value, ctypes.cast(libc.free, ctypes.c_void_p).value
    return 0


def _address(obj: Any) -> int:
    _in_use.append(obj)
    return ctypes.cast(obj, ctypes.c_void_p).value or 0


def _structure(*fields: int) -> Any:
    """Each begins with its size and a pointer to extensions."""
    words = ctypes.c_size_t * (2 + len(fields))
    return words(ctypes.sizeof(words), 0, *fields)


@functools.cache
def _on_device(count: int) -> tuple[Any, Any]:
    kind = b"device"
    return (ctypes.c_char_p * count)(*[kind] * count), (ctypes.c_size_t * count)(*[len(kind)] * count)
