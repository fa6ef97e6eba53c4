"""A model as an FMI 2.0 co-simulation FMU, around the exported C."""

import io
import uuid
import zipfile
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from freerun.errors import OptionError
from freerun.extras import distinct
from freerun.interop.common import identifier
from freerun.interop.fmu_binary import binaries
from freerun.interop.to_c import c_files, render
from freerun.models.ensemble import scaling
from freerun.models.model import Model

_LOG_CATEGORIES = {"logStatusWarning": "The model reached a limit", "logStatusError": "A call or the simulation failed"}


def fmu_archive(model: Model, stem: str, measurements: bool) -> bytes:
    if model.dt is None:
        raise OptionError(
            "an FMU runs in seconds, and this model's sample time is unknown; give dt= when reading the data "
            "or importing the network"
        )
    name = identifier(stem)
    # The suffix keeps these files from hiding a system header, whatever the FMU is called.
    source, header = c_files(model, f"{name}_model")
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, source + header + str(measurements))}}}"
    wrapper = render(
        "fmu.c",
        name=name,
        core=f"{name}_model",
        guid=guid,
        means=[repr(float(offset)) for offset in model.scaling[0]],
        feedthrough=bool(_direct_inputs(model)),
        measurements=measurements,
    )
    sources = {f"{name}_model.c": source, f"{name}_model.h": header, f"{name}_fmu.c": wrapper}
    units = [file for file in sources if file.endswith(".c")]
    files = {"modelDescription.xml": _description(model, name, guid, units, measurements)}
    files |= {f"sources/{file}": text.encode() for file, text in sources.items()}
    files |= binaries(name, sources | {"fmi2Functions.h": render("fmi2Functions.h")})
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for file, content in files.items():
            entry = zipfile.ZipInfo(file)  # undated, so that equal models give equal files
            entry.external_attr = 0o644 << 16
            zipped.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()


def _description(model: Model, name: str, guid: str, units: list[str], measurements: bool) -> bytes:
    root = Element("fmiModelDescription", fmiVersion="2.0", modelName=name, guid=guid, generationTool="freerun")
    description = f"Discrete-time model with a sample time of {model.dt} s."
    if _direct_inputs(model):
        description += " It has direct feedthrough, so a sample's outputs show at the next communication point."
    root.set("description", description)
    abilities = ("canHandleVariableCommunicationStepSize", "canGetAndSetFMUstate", "canNotUseMemoryManagementFunctions")
    simulation = SubElement(root, "CoSimulation", dict.fromkeys(abilities, "true"), modelIdentifier=name)
    SubElement(simulation, "SourceFiles").extend(Element("File", name=unit) for unit in units)
    SubElement(root, "LogCategories").extend(
        Element("Category", name=category, description=text) for category, text in _LOG_CATEGORIES.items()
    )
    SubElement(root, "DefaultExperiment", startTime="0", stepSize=str(model.dt))
    root.extend([_variables(model, measurements), _dependencies(model)])
    indent(root)
    return tostring(root, encoding="UTF-8", xml_declaration=True)


def _variables(model: Model, measurements: bool) -> Element:
    """The inputs, the outputs, their levels at the start and their measurements: the order of the wrapper's array."""
    outputs = model.output_names
    measured = [f"{output}_measured" for output in outputs] if measurements else []
    labels = [*model.input_names, *outputs, *(f"{output}_start" for output in outputs), *measured]
    # XML cannot hold control characters, even escaped.
    names = distinct("".join(c if c.isprintable() else "_" for c in label) for label in labels)
    parameter = {"causality": "parameter", "variability": "fixed", "description": "The output's level at the start"}
    kinds = [({"causality": "input"}, {"start": str(mean)}) for mean in scaling(model, "input")[0]]
    kinds += [({"causality": "output"}, {})] * len(outputs)
    kinds += [(parameter, {"start": str(mean)}) for mean in scaling(model, "output")[0]]
    measurement = {"causality": "input", "variability": "discrete", "description": "NaN is no measurement"}
    kinds += [(measurement, {"start": "NaN"})] * len(measured)
    variables = Element("ModelVariables")
    for reference, (name, (kind, start)) in enumerate(zip(names, kinds, strict=True)):
        variable = SubElement(variables, "ScalarVariable", kind, name=name, valueReference=str(reference))
        SubElement(variable, "Real", start)
    return variables


def _direct_inputs(model: Model) -> list[int]:
    return sorted({channel for member in model.members for channel in member.direct_inputs})


def _dependencies(model: Model) -> Element:
    """Naming only the inputs with direct feedthrough spares the importing tool false algebraic loops."""
    direct = [channel + 1 for channel in _direct_inputs(model)]
    indices = [str(len(model.inputs) + 1 + output) for output in range(len(model.outputs))]
    structure = Element("ModelStructure")
    SubElement(structure, "Outputs").extend(
        Element("Unknown", index=index, dependencies=" ".join(map(str, direct))) for index in indices
    )
    SubElement(structure, "InitialUnknowns").extend(Element("Unknown", index=index) for index in indices)
    return structure
