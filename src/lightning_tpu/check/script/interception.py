"""Lets a function see and replace each graph that torch_xla compiles. It relies on the layout of torch_xla's binary."""

import ctypes
import mmap
from collections.abc import Callable
from typing import Any

from lightning_tpu.emulator import custom_call

_SYMBOLS = (
    "_ZTVN3xla13PjRtCpuClientE",
    "_ZN3xla13PjRtCpuClient14CompileAndLoadERKNS_14XlaComputationENS_14CompileOptionsE",
    "_ZNK6google8protobuf11MessageLite17SerializeAsStringB5cxx11Ev",
    "_ZN6google8protobuf11MessageLite14ParseFromArrayEPKvi",
)
_PROTO_OFFSET = 8  # in an `XlaComputation`, after its id
_TABLE_LENGTH = 128  # more than the client has virtual methods
_Pointer = ctypes.c_void_p
_Compile = ctypes.CFUNCTYPE(_Pointer, _Pointer, _Pointer, _Pointer, _Pointer)
_kept: list[Any] = []  # the client's table holds only the address


def intercept_compilations(replace: Callable[[bytes], bytes]) -> None:
    """``replace`` gets a serialized ``HloModuleProto``, in the thread that needs it, and must not raise."""
    table, compile_and_load, serialize, parse = custom_call.addresses(*_SYMBOLS)
    delete = ctypes.CFUNCTYPE(None, _Pointer)(("_ZdlPv", ctypes.CDLL("libstdc++.so.6")))

    def compile_replacement(result: int, client: int, computation: int, options: int) -> int:
        proto, text = computation + _PROTO_OFFSET, (ctypes.c_size_t * 4)()  # a `std::string`, too long to be inline
        ctypes.CFUNCTYPE(_Pointer, _Pointer, _Pointer)(serialize)(text, proto)
        graph = replace(ctypes.string_at(text[0], text[1]))
        delete(text[0])
        ctypes.CFUNCTYPE(ctypes.c_bool, _Pointer, ctypes.c_char_p, ctypes.c_int)(parse)(proto, graph, len(graph))
        return _Compile(compile_and_load)(result, client, computation, options)

    methods = (_Pointer * _TABLE_LENGTH).from_address(table)
    index = methods[:].index(compile_and_load)
    page = (table + index * ctypes.sizeof(_Pointer)) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).mprotect(_Pointer(page), ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE)
    _kept.append(_Compile(compile_replacement))
    methods[index] = ctypes.cast(_kept[-1], _Pointer).value
