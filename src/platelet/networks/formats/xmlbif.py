"""XMLBIF 0.3, as Weka and aGrUM write it, and the earlier form that JavaBayes wrote."""

from xml.etree.ElementTree import Element, SubElement

from platelet.errors import DataError
from platelet.networks.definition import Definition
from platelet.networks.formats.draft import Draft, as_table, not_a_chance_node, written_rows
from platelet.networks.formats.markup import add_text, parse_xml, text_of, written_xml
from platelet.networks.formats.names import as_text, restored


def read(text: str) -> Draft:
    root = parse_xml(text)
    networks = root.findall("NETWORK")
    if len(networks) != 1:
        raise DataError(f"XMLBIF must hold one <NETWORK>, but <{root.tag}> holds {len(networks)}.")
    draft = Draft()
    for variable in networks[0].iterfind("VARIABLE"):
        node = restored(text_of(variable, "NAME"))
        if (kind := variable.get("TYPE", "nature")) not in ("nature", "chance", "discrete"):
            raise not_a_chance_node(node, kind)
        draft.declare(node, _names(variable, "OUTCOME") or _names(variable, "VALUE"))
    for block in networks[0]:
        if block.tag not in ("DEFINITION", "PROBABILITY"):
            continue
        node = restored(text_of(block, "FOR"))
        if block.find("ENTRY") is not None or block.find("DEFAULT") is not None:
            raise DataError(f"Node {node!r} uses <ENTRY> or <DEFAULT>. Give it one whole <TABLE> instead.")
        shape = draft.connect(node, _names(block, "GIVEN"))
        words = text_of(block, "TABLE").split()
        # The earlier form, with <PROBABILITY>, lists its numbers as BIF does.
        draft.tables[node] = as_table(node, words, shape, node_first=block.tag == "PROBABILITY")
    return draft


def _names(element: Element, tag: str) -> list[str]:
    return [restored((child.text or "").strip()) for child in element.iterfind(tag)]


def write(definition: Definition) -> str:
    root = Element("BIF", VERSION="0.3")
    network = SubElement(root, "NETWORK")
    add_text(network, "NAME", "unknown")
    for node, states in definition.states.items():
        variable = SubElement(network, "VARIABLE", TYPE="nature")
        add_text(variable, "NAME", as_text(node))
        for state in states:
            add_text(variable, "OUTCOME", as_text(state))
    for node, parents in definition.parents.items():
        block = SubElement(network, "DEFINITION")
        add_text(block, "FOR", as_text(node))
        for parent in parents:
            add_text(block, "GIVEN", as_text(parent))
        add_text(block, "TABLE", " ".join(written_rows(definition.tables[node])))
    return written_xml(root)
