"""A model as an FMI 2.0 co-simulation FMU, around the exported C."""

import io
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from freerun.errors import FreerunError, OptionError
from freerun.interop.common import distinct, identifier
from freerun.interop.to_c import c_files, render
from freerun.models.lowering import scaling
from freerun.models.model import Model

_PLATFORMS = {"win32": ("win64", "dll"), "darwin": ("darwin64", "dylib")}


def fmu_archive(model: Model, stem: str) -> bytes:
    if model.dt is None:
        raise OptionError(
            "an FMU runs in seconds, and this model's sample time is unknown; give dt= when reading the data "
            "or importing the network"
        )
    name = identifier(stem)
    # The suffix keeps these files from hiding a system header, whatever the FMU is called.
    source, header = c_files(model, f"{name}_model")
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, source + header)}}}"
    means = [repr(float(offset)) for offset in model.scaling[0]]
    wrapper = render("fmu.c", name=name, core=f"{name}_model", guid=guid, means=means)
    sources = {f"{name}_model.c": source, f"{name}_model.h": header, f"{name}_fmu.c": wrapper}
    units = [file for file in sources if file.endswith(".c")]
    files = {"modelDescription.xml": _description(model, name, guid, units)}
    files |= {f"sources/{file}": text.encode() for file, text in sources.items()}
    files |= _binary(name, sources, units)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for file, content in files.items():
            entry = zipfile.ZipInfo(file)  # undated, so that equal models give equal files
            entry.external_attr = 0o644 << 16
            zipped.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _description(model: Model, name: str, guid: str, units: list[str]) -> bytes:
    root = Element("fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid, generationTool="freerun")
    root.set("description", f"Discrete-time model with a sample time of {model.dt} s")
    abilities = ("canHandleVariableCommunicationStepSize", "canGetAndSetFMUstate", "canNotUseMemoryManagementFunctions")
    simulation = SubElement(root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=name)
    SubElement(simulation, "SourceFiles").extend(Element("File", name=unit) for unit in units)
    SubElement(root, "DefaultExperiment", startTime="0", stepSize=str(model.dt))
    root.extend([_variables(model), _dependencies(model)])
    indent(root)
    return tostring(root, encoding="UTF-8", xml_declaration=True)


def _variables(model: Model) -> Element:
    """The inputs, the outputs and the outputs' levels at the start: the order of the wrapper's array."""
    outputs = model.output_names
    labels = [*model.input_names, *outputs, *(f"{output}_start" for output in outputs)]
    # XML cannot hold control characters, even escaped.
    names = distinct("".join(c if c.isprintable() else "_" for c in label) for label in labels)
    parameter = {"causality": "parameter", "variability": "fixed", "description": "The output's level at the start"}
    kinds = [({"causality": "input"}, {"start": str(mean)}) for mean in scaling(model, "input")[0]]
    kinds += [({"causality": "output"}, {})] * len(outputs)
    kinds += [(parameter, {"start": str(mean)}) for mean in scaling(model, "output")[0]]
    variables = Element("ModelVariables")
    for reference, (name, (kind, start)) in enumerate(zip(names, kinds, strict=True)):
        variable = SubElement(variables, "ScalarVariable", kind, name=name, valueReference=str(reference))
        SubElement(variable, "Real", start)
    return variables


def _dependencies(model: Model) -> Element:
    """Naming only the inputs with direct feedthrough spares the importing tool false algebraic loops."""
    direct = sorted({channel + 1 for member in model.members for channel in member.direct_inputs})
    indices = [str(len(model.inputs) + 1 + output) for output in range(len(model.outputs))]
    structure = Element("ModelStructure")
    SubElement(structure, "Outputs").extend(
        Element("Unknown", index=index, dependencies=" ".join(map(str, direct))) for index in indices
    )
    SubElement(structure, "InitialUnknowns").extend(Element("Unknown", index=index) for index in indices)
    return structure


def _compiler() -> list[str]:
    if "CC" in os.environ:
        command = shlex.split(os.environ["CC"], posix=os.name == "posix")
        return command if command and shutil.which(command[0]) else []
    return [name for name in ("cc", "gcc", "clang") if shutil.which(name)][:1]


def _binary(name: str, sources: dict[str, str], units: list[str]) -> dict[str, bytes]:
    """The shared library for this platform, if there is a compiler."""
    if not (compiler := _compiler()):
        return {}
    platform, extension = _PLATFORMS.get(sys.platform, ("linux64", "so"))
    library = f"{name}.{extension}"
    with tempfile.TemporaryDirectory() as folder:
        for file, text in (sources | {"fmi2Functions.h": render("fmi2Functions.h")}).items():
            Path(folder, file).write_text(text, encoding="utf-8")
        flags = ["-std=c99", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"]
        command = [*compiler, *flags, *units, "-o", library]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise FreerunError(
                f"{compiler[0]} could not build the FMU's binary. Set CC to another compiler, or to none "
                f"for an FMU with source only. It said: {done.stderr.strip()[:500]}"
            )
        return {f"binaries/{platform}/{library}": Path(folder, library).read_bytes()}
