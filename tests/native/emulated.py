"""A library for another processor, which runs in an emulator and is called like a local one.

Each call sends all the memory that its struct points to, as the ctypes declarations tell.
"""

import ctypes
import struct
from functools import partial

import numpy as np
import torch

from filtra_escnn._fourier.cpu.tables import tables_of
from filtra_escnn._native import native
from filtra_escnn._native.structs import Structs

WORD = 8


def pointer_places(kind):
    if issubclass(kind, ctypes.Structure):
        parts = [(getattr(kind, name).offset, part) for name, part in kind._fields_]
    elif issubclass(kind, ctypes.Array):
        parts = [(i * ctypes.sizeof(kind._type_), kind._type_) for i in range(kind._length_)]
    else:
        return [0] if kind is native.POINTER else []
    return [start + place for start, part in parts for place in pointer_places(part)]


class Emulated:
    def __init__(self, process, monkeypatch):
        self.process, self.owners, self.called = process, {}, set()
        for cls, method, owner in [
            (torch.Tensor, "data_ptr", lambda tensor: tensor),
            (Structs, "keep", lambda structs: structs._kept[-1]),
            (Structs, "table", lambda structs: structs._kept[-1]),
        ]:
            monkeypatch.setattr(cls, method, self._noting(getattr(cls, method), owner))
        monkeypatch.setattr(native, "library", lambda: self)
        tables_of.cache_clear()

    def _noting(self, method, owner):
        def noted(instance, *arguments):
            address = method(instance, *arguments)
            self.owners[address] = owner(instance)
            return address

        return noted

    def __getattr__(self, function):
        return partial(self._call, function)

    def _call(self, function, argument):
        if isinstance(argument, ctypes.Structure):
            self.owners[ctypes.addressof(argument)] = argument
            argument = ctypes.addressof(argument)
        image, starts, pointers = bytearray(), {}, []

        def add(address):
            if address not in starts:
                start = starts[address] = len(image)
                image.extend(ctypes.string_at(address, self._size(address)))
                image.extend(b"\xff" * (4 * WORD + -len(image) % WORD))  # A stray read meets NaN.
                for place in pointer_places(type(self.owners[address])):
                    if target := struct.unpack_from("Q", image, start + place)[0]:
                        struct.pack_into("Q", image, start + place, add(target))
                        pointers.append((start + place) // WORD)
            return starts[address]

        add(argument)
        counts = struct.pack("3q", len(function), len(image) // WORD, len(pointers))
        self.process.stdin.write(counts + function.encode() + image + np.int64(pointers).tobytes())
        self.process.stdin.flush()
        (result,) = struct.unpack("q", self.process.stdout.read(WORD))
        answer = self.process.stdout.read(len(image))
        for address, start in starts.items():
            end = start + self._size(address)
            assert answer[end : end + 4 * WORD] == b"\xff" * 4 * WORD, "it wrote past an array"
            if isinstance(self.owners[address], torch.Tensor):
                ctypes.memmove(address, answer[start:end], end - start)
        self.called.add(name := function.removeprefix("filtra_"))
        return result & 1 if name in native.KERNELS else result

    def _size(self, address):
        owner = self.owners[address]
        return owner.nbytes if hasattr(owner, "nbytes") else ctypes.sizeof(owner)
