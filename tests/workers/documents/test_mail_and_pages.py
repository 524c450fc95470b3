from email.message import EmailMessage

import pytest

from workers.documents import mail, web_page
from workers.documents.decoding import Unreadable


def message(subject, text):
    written = EmailMessage()
    written["From"], written["Subject"], written["X-Spam"] = "Zoë <zoe@example.com>", subject, "no"
    written.set_content(text, charset="cp1252", cte="base64")
    return written


def text_of(written):
    return "\n".join(mail.read(bytes(written), "a.eml"))


def test_an_email_gives_its_words_and_names_its_attachments():
    written = message("Late crates", "Refund €48.")
    written.add_alternative("<p>Refund <b>€48</b>.</p>", subtype="html")
    written.add_attachment(bytes(9000), "application", "pdf", filename="Übersicht.pdf")
    written.add_attachment(message("Order", "Two crates."))
    assert text_of(written).split("\n") == [
        *("From: Zoë <zoe@example.com>", "Subject: Late crates", "", "Refund €48."),
        "[Attachment, not read: Übersicht.pdf]",
        "[Attached message]",
        *("From: Zoë <zoe@example.com>", "Subject: Order", "", "Two crates."),
    ]


def test_the_html_version_is_read_where_the_plain_one_is_a_stub():
    written = message("Order", "See HTML")
    written.add_alternative("<table><tr><td>Please cancel the order before next Friday</table>", subtype="html")
    assert text_of(written).endswith("\n\nPlease cancel the order before next Friday")


def test_the_html_version_is_read_where_the_plain_one_has_lost_its_formatting():
    written = message("Price", "It is 500750 for 106 units")
    written.add_alternative("It is <s>500</s>750 for 10<sup>6</sup> units", subtype="html")
    assert text_of(written).endswith("\n\nIt is ~~500~~750 for 10⁶ units")


def test_an_encrypted_email_says_so():
    with pytest.raises(Unreadable, match="is encrypted"):
        mail.read(b"Content-Type: application/pkcs7-mime\n\nMIAGCSqG", "a.eml")


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (b"10<sup>6</sup> <strike>500</strike>750", "10⁶ ~~500~~750"),
        (b"<input type=checkbox checked>A <select><option>B<option selected>C</select>", "☒A C"),
        (b"<meta charset=windows-1250>\xb3\xf3d\x9f", "łódź"),
        ("<meta charset=iso-8859-1>€48".encode(), "€48"),
        (
            b"<table><tr><th>a<th>b<th>c<tr><td rowspan=2>1<td colspan=2>2<tr><td>3<td>4</table>",
            "| a | b | c |\n| --- | --- | --- |\n| 1 | 2 | (merged left) |\n| (merged up) | 3 | 4 |",
        ),
        (b"<style>.a{text-decoration:line-through}</style><span class=a>500</span>750", "~~500~~750"),
        (b"<style>@media print{.a{display:none}}</style><span class=a>500</span>", "500"),
        (b"10<span style='vertical-align:super'>6</span> 1<span hidden>99</span>5", "10⁶ 15"),
        (b"<p style='display:none'>Old fee 99</p>", "[Hidden: Old fee 99]"),
        (b"<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "(1/2)"),
        (b"5 <font face=Symbol>m</font>g", "5 \u03bcg"),
        (b"<div>" * 3000 + b"Deep", "Deep"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:12],
)
def test_a_page_reads_as_it_is_seen(html, text):
    assert list(web_page.read(html, "a.html"))[1] == text
