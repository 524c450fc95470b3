"""The text of an ODT or ODP file. What anydoc would drop or misread is written into the file as text first."""

from __future__ import annotations

import posixpath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from workers.documents.archives import Archive
from workers.documents.blocks import markdown
from workers.documents.marks import slide_mark, with_notes_marked
from workers.documents.notation import Look, comment, tick_box
from workers.documents.odf_styles import Styles, attributes, tag_of

_TEXT, _DRAW = (f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("text", "drawing"))
_MARGINS = ("header", "header-left", "header-first", "footer", "footer-left", "footer-first")


def open_document_text(data: bytes, name: str) -> str:
    archive = Archive(data, name)
    content = archive.xml("content.xml")
    common = archive.xml("styles.xml") if "styles.xml" in archive.zip.namelist() else Element("")
    for text in content.iterfind("{*}body/{*}text"):
        margins = (each for each in common.iterfind(".//{*}master-page/*") if tag_of(each) in _MARGINS)
        for margin in {words: each for each in margins if (words := "".join(each.itertext()).strip())}.values():
            _write_out(margin, Styles(common), Look())
            SubElement(text, f"{_TEXT}p").text = f"[{tag_of(margin)[:6].title()}]"
            text.extend(margin)
    styles = Styles(common, content)
    for number, page in enumerate(pages := content.findall("{*}body/{*}presentation/{*}page"), 1):
        is_hidden = styles.properties(attributes(page).get("style-name")).get("visibility") == "hidden"
        _label(page, slide_mark(number), *["[This slide is hidden.]"] * is_hidden)
    for frame in content.findall(".//{*}frame"):
        _put_chart(frame, archive)
    for body in content.iterfind("{*}body"):
        _write_out(body, styles, Look())
    changed = ElementTree.tostring(content, encoding="unicode")
    text_read = markdown(archive.rewritten(lambda part, xml: changed if part == "content.xml" else xml), name)
    return with_notes_marked(text_read.replace("## [Slide", "[Slide")) if pages else text_read


def _write_out(element: Element, styles: Styles, look: Look, is_inline: bool = False) -> None:
    tag, about = tag_of(element), attributes(element)
    if tag in ("p", "h", "span"):
        look = styles.look(about.get("style-name"), look)
    elif tag in ("note", "frame", "math"):
        look = Look()
    elif tag == "annotation":
        return _replace(element, annotation_text(element))
    elif tag == "fieldmark" and about.get("type", "").endswith("FORMCHECKBOX"):
        is_ticked = any(attributes(each) == {"name": "Checkbox_Checked", "value": "true"} for each in element)
        return _replace(element, tick_box(is_ticked))
    elif tag == "page-number" and element.text == "<number>":
        return _replace(element, "")
    elif tag == "section" and about.get("display") == "none":
        return element.clear()
    elif tag == "custom-shape" and is_inline and "".join(element.itertext()).strip():
        element.text, element.tail = "[Text box: ", f"]{element.tail or ''}"
    show = look._replace(is_struck=False).show  # anydoc marks that
    element.text = element.text and show(element.text)
    for child in element:
        _write_out(child, styles, look, tag in ("p", "h", "span"))
        child.tail = child.tail and show(child.tail)
    return None


def annotation_text(note: Element) -> str:
    return comment(note.findtext("{*}creator"), " ".join("".join(line.itertext()) for line in note.iterfind(".//{*}p")))


def _replace(element: Element, text: str) -> None:
    element.tag, element.attrib, element.text, element[:] = f"{_TEXT}span", {}, text, []


def _label(page: Element, *lines: str) -> None:
    """As a title, since anydoc puts those first. A slide's comments become one more shape."""
    title = {"{urn:oasis:names:tc:opendocument:xmlns:presentation:1.0}class": "title"}
    notes = [annotation_text(note) for note in page.findall("{*}annotation")]
    for at, about, texts in ((0, title, lines[:1]), (1, {}, [*lines[1:], *notes])):
        page.insert(at, frame := Element(f"{_DRAW}frame", about))
        box = SubElement(frame, f"{_DRAW}text-box")
        for text in texts:
            SubElement(box, f"{_TEXT}p").text = text


def _put_chart(frame: Element, archive: Archive) -> None:
    """A chart is a document of its own, with its data in a table."""
    for link in frame.findall("{*}object"):
        part = posixpath.normpath(f"{attributes(link).get('href')}/content.xml")
        if part in archive.zip.namelist() and (chart := archive.xml(part).find(".//{*}chart/{*}chart")) is not None:
            box = Element(f"{_DRAW}text-box")
            box.extend([*chart.iterfind("{*}title/{*}p"), *chart.iterfind("{*}table")])
            for cell in box.iterfind(".//{*}table-cell"):
                cell[:] = [line for line in cell.iterfind("{*}p") if line.text != "NaN"]
                cell.attrib.clear()
            frame[:] = [box]
