"""Finding, in Hopper's machine code, writes to registers that a product may still be reading.

An HGMMA runs in the background and reads its left operand from four registers. One that is marked
`gsb0` closes a group, and `WARPGROUP.DEPBAR.LE gsb0, n` waits for all but the last n groups.
"""

import re
import subprocess
import tempfile
from typing import NamedTuple

LINE = re.compile(r"^(\.L_\w+):|^\s*/\*\w+\*/\s+(@\S+ )?([\w.]+) ?(.*?) ?;", re.MULTILINE)
MAX_AGE = 8  # In groups. No wait leaves as many in flight.


class Instruction(NamedTuple):
    label: str
    guard: str
    opcode: str
    operands: str


def disassemble(cubin):
    from triton import knobs

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([knobs.nvidia.nvdisasm.path, "-c", file.name], text=True)


def registers(operand, count):
    first = re.fullmatch(r"R(\d+)(\.reuse)?", operand)
    return set(range(int(first[1]), int(first[1]) + count)) if first else set()


def written(instruction):
    name, *modifiers = instruction.opcode.split(".")
    operands = instruction.operands.split(", ")
    if name in ("SHFL", "LOP3") and "P" in operands[0]:  # These also write a predicate.
        operands = operands[1:]
    if name == "HGMMA":
        count = int(modifiers[0].split("x")[1]) // 2
    elif name == "LDSM":
        count = int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1
    elif "128" in modifiers:
        count = 4
    else:
        count = 2 if name == "CS2R" or {"64", "WIDE"} & set(modifiers) else 1
    return registers(operands[0], count)


def left_operand(instruction):
    is_product = instruction.opcode.startswith("HGMMA")
    return registers(instruction.operands.split(", ")[1], 4) if is_product else set()


def in_flight_after(instruction, ages):
    """`ages` maps each register in flight to the number of groups closed since it was named."""
    if instruction.opcode.startswith("WARPGROUP.DEPBAR") and not instruction.guard:
        groups = int(instruction.operands.split(", ")[1], 16)
        return {register: age for register, age in ages.items() if age <= groups}
    ages = ages | dict.fromkeys(left_operand(instruction), 0)
    if instruction.opcode.startswith("HGMMA") and instruction.operands.endswith("gsb0"):
        return {register: min(age + 1, MAX_AGE) for register, age in ages.items()}
    return ages


def parse(text):
    return [Instruction(*groups) for groups in LINE.findall(text)]


def races(program):
    """The instructions that overwrite an operand in flight, on any path through the program."""
    labels = {line.label: index for index, line in enumerate(program)}
    found, seen, paths = set(), set(), [(0, {})]
    while paths:
        index, ages = paths.pop()
        state = index, frozenset(ages.items())
        if index == len(program) or state in seen:
            continue
        seen.add(state)
        line = program[index]
        if written(line) & ages.keys():
            found.add(index)
        ages = in_flight_after(line, ages)
        if line.opcode.startswith("BRA"):
            paths.append((labels[re.search(r"\.L_\w+", line.operands)[0]], ages))
        if line.guard or line.opcode != "EXIT":
            paths.append((index + 1, ages))
    return [f"{program[index].opcode} {program[index].operands}" for index in sorted(found)]
