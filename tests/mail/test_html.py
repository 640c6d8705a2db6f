import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spamfilter.mail.html import read_html
from spamfilter.mail.html.page import ALT_CHARACTERS
from spamfilter.mail.text import budget_shares
from tests.support.hostile_html import SHAPES, WORD

JUNK = "<i></i>" * 40_000

HIDING_STYLES = [
    "display:none", "DISPLAY : NONE !IMPORTANT", r"dis\70 lay:n\6f ne", "display:/**/none",
    "display:none;display:bogus", "display:none!important;display:block", "visibility:hidden",
    "visibility:collapse", "content-visibility:hidden", "opacity:0", "opacity:.02", "opacity:1%",
    "opacity:calc(1 - 1)", "filter:opacity(0)", "font-size:0", "font-size:1px", "font-size:1pt",
    "font-size:.05em", "font-size:5%", "font:0/0 a", "font:bold 1px Arial",
    "font-size:min(1px,2em)", "color:white", "color:#fefefe", "color:#FFF",
    "color:rgb(250 250 250)", "color:hsl(0,0%,99%)", "color:oklch(1 0 0)", "color:transparent",
    "color:rgba(0,0,0,.01)", "color:#0000", "color:white;color:bogus",
    "-webkit-text-fill-color:transparent", "background:black", "color:red;background:currentcolor",
    "color:#123;background:#112234 none repeat",
    "color:#fff;background:linear-gradient(#fff,white)", "color:#fff;background:rgba(0,0,0,.01)",
    "--ink:#fff;color:var(--ink)", "display:var(--missing,none)", "text-indent:-9999px",
    "margin-left:-9999px", "margin:-100em 0 0", "position:absolute;left:-9999px",
    "position:fixed;top:-100vh", "position:relative;right:5000px", "position:absolute;left:9999px",
    "transform:translateX(-200vw)", "transform:scale(0)", "transform:scaleY(.01)", "scale:0",
    "transform:matrix(0,0,0,0,0,0)", "transform:rotateY(90deg)", "zoom:.01",
    "position:absolute;clip:rect(0,0,0,0)", "position:absolute;clip:rect(1px 1px 1px 1px)",
    "clip-path:inset(50%)", "clip-path:inset(0 100% 0 0)", "clip-path:circle(0)",
    "clip-path:polygon(0 0,0 0,0 0)", "height:0;overflow:hidden", "max-height:0;overflow:hidden",
    "width:0;overflow:hidden", "width:1px;height:1px;overflow:clip",
    "line-height:0;overflow:hidden",
]  # fmt: skip
HIDING_SHEETS = [
    ".x{display:none}", "#i{opacity:0}", "body div>.x{color:#fff}", "b+.x,i~.x{display:none}",
    "[lang^=e]{font-size:0}", "div:has(>.x){display:none}", "p:nth-child(2){display:none}",
    "p:not(.y){display:none}", ".x{display:none}p{display:block}", ".x{color:red}.x{color:#fff}",
    "p{display:none!important}#i{display:block}", "@media screen{.x{display:none}}",
    "@media only screen and (min-width:600px){.x{display:none}}", "@media not print{p{opacity:0}}",
    "@media print,(width>=1px){@media all{.x{display:none}}}", "@layer a{.x{display:none}}",
    "@supports (display:block){.x{display:none}}", "div{color:red;.x{display:none}}",
    ":root{--a:var(--b);--b:none}.x{display:var(--a)}", "<!-- .x{display:none} -->",
    '@import "a;b";b{content:"}"}/*{*/.x{display:none}', ".x,a::before{display:none",
    r".\78{scale:0}",
]  # fmt: skip
HARMLESS_SHEETS = [
    "@media (max-width:600px){.x{display:none}}", "@media print{.x{display:none}}",
    "@media (prefers-color-scheme:dark){.x{color:#fff}}", "@supports (bogus:1){.x{display:none}}",
    ".x:hover{display:none}", ".x::before{display:none}", ".x{display:none}#i{display:block}",
    ".x,:bogus{display:none}", ".x,.1a{display:none}", "}.x{display:none}", ".X{display:none}",
    "/*.x{display:none}*/", "@keyframes a{p{opacity:0}}",
    "@layer a{#i{display:none}}p{display:block}", "body>.x,i+.x,.x p{display:none}",
    "body{height:0;overflow:hidden}",
]  # fmt: skip


def with_sheet(css):
    return f"<!doctype html><style>{css}</style><div><b></b><p id=i class=x lang=en>salt</p></div>"


# In each, "salt" is hidden.
HIDDEN = [
    *(f'<div style="{style}">salt</div>' for style in HIDING_STYLES),
    *map(with_sheet, HIDING_SHEETS),
    "<p style=text-indent:100%;white-space:nowrap;overflow:hidden>salt</p>",
    "<p style=position:fixed;top:100vh>salt</p>",
    "<p hidden>salt</p>",
    "<template><p>salt</template>",
    "<details><summary></summary>salt</details>",
    "<dialog>salt</dialog>",
    "<datalist><option>salt</datalist>",
    "<select><option><option>salt</select>",
    "<iframe>salt</iframe>",
    "<video>salt</video>",
    "<noframes>salt</noframes>",
    "<svg><g>salt</g></svg>",
    "<svg><defs><text y=20>salt</text></defs></svg>",
    "<svg><text y=20 opacity=0>salt</text></svg>",
    "<font color=ffffff>salt</font>",
    "<font color=' White '>salt</font>",
    "<table bgcolor=black><td>salt</table>",
    "<body link=white><a href=x>salt</a>",
    "<style>.X{display:none}</style><p class=x>salt</p>",
    "<style>p{display:none!important}</style><p style=display:block>salt</p>",
    "<div style=opacity:.2><div style=opacity:.2>salt</div></div>",
    "<div style=font-size:20%><div style=font-size:.2em>salt</div></div>",
    "<div style=display:none><div style=display:block>salt</div></div>",
    "<div style=height:0;overflow:hidden;position:relative><p style=position:absolute>salt</div>",
]
# In each, "salt" is shown.
SHOWN = [
    *map(with_sheet, HARMLESS_SHEETS),
    '<table><td style="font-size:0px"><div style="font:400 14px/1.5 Arial">salt</div></table>',
    "<div style=font-size:0><font size=2>salt</font></div>",
    "<div style=font-size:0><table><td>salt</table></div>",
    "<div style=visibility:hidden><p style=visibility:visible>salt</div>",
    "<div style=color:#fff><a href=x>salt</a></div>",
    "<table><td bgcolor=#003366><font color=white>salt</table>",
    "<table><td background=a.png style=color:#fff>salt</table>",
    "<table><td style=display:none><td>salt</table>",
    "<table><td style=height:0;overflow:hidden>salt</table>",
    "<body bgcolor=black text=white><table><td>salt</table>",
    "<p style='color:#fff;background:#fff url(a.png)'>salt</p>",
    "<p style='color:#fff;background:linear-gradient(to right,red,blue)'>salt</p>",
    "<p style='color:#fff;text-shadow:0 0 1px #000'>salt</p>",
    "<p style='color:transparent;background:red;background-clip:text'>salt</p>",
    "<p style=color:#fff;background:333333;background-color:333333>salt</p>",
    "<p style=color:#ccc;font-size:8px;opacity:.9>salt</p>",
    "<p style=color:#fff;color:rgb(calc(0),0,0)>salt</p>",
    "<p style=height:0>salt</p>",
    "<p style=max-height:0;min-height:2em;overflow:hidden>salt</p>",
    "<p style=height:0;padding-bottom:50%;overflow:hidden>salt</p>",
    "<p style=left:-9999px;clip:rect(0,0,0,0)>salt</p>",
    "<p style=text-indent:-9999px><br>salt</p>",
    "<p style='margin-left:-9999px;padding-left:9999px'>salt</p>",
    "<p style='font-family:\"a;display:none;\"'>salt</p>",
    "<span style=max-height:0;overflow:hidden;transform:scale(0)>salt</span>",
    "<div style=height:0;overflow:hidden><p style=position:absolute;top:99px>salt</div>",
    "<div style=margin-left:-9999px><p style=position:fixed;left:0;top:99px>salt</div>",
    "<!doctype html><p style=font-size:1>salt</p>",
    "<style>p{display:none}</style><p style=display:block>salt</p>",
    "<style media=print>p{display:none}</style><p>salt</p>",
    "<template><style>p{display:none}</style></template><p>salt</p>",
    "<style>p{display:block}</style><p hidden>salt</p>",
    "<details open><summary></summary>salt</details>",
    "<noscript>salt</noscript>",
    "<desc>salt</desc>",
    "<svg><text y=20>salt</text></svg>",
    '<p title="<!--">salt</p><p title="-->"></p>',
    '<p style="display:none"><p>salt',
    "</body></html>salt",
]


def shown(source):
    return " ".join(read_html(source).text.split())


@pytest.mark.parametrize("source", HIDDEN)
def test_hidden_text(source):
    page = read_html(f"{source}<center>real</center>")
    assert (page.text.split(), page.hidden.split()) == (["real"], ["salt"])


@pytest.mark.parametrize("source", SHOWN)
def test_shown_text(source):
    page = read_html(source)
    assert (page.text.split(), page.hidden.split()) == (["salt"], [])
    assert not page.is_unstyled


@pytest.mark.parametrize(
    "inside",
    [
        "<span hidden>a b</span>",
        "<div hidden>a</div>",
        "<br hidden>",
        "<span style=font-size:0> </span>",
        "<font color=white>a</font>",
        "<div style=position:absolute;left:-999em>a</div>",
        "<img src=x width=1 height=1>",
        "<!-- a --><made-up></made-up><style></style>",
    ],
)
def test_what_is_hidden_does_not_split_a_word(inside):
    assert shown(f"pass{inside}word") == "password"


def test_boxes_and_spaces_do_split_words():
    button = "<a style='display:inline-block;padding:0 9px'>"
    source = f"a<p>b</p>c<br>d<font color=white> </font>e{button}f</a>g<table><td>h<td>i</table>"
    assert shown(source) == "a b c d e f g h i"


def test_alternative_text_is_shown_only_up_to_a_limit():
    page = read_html(f"<img src=a alt=logo><img src=b alt={'s' * ALT_CHARACTERS}>")
    assert (page.text.split(), page.hidden.split()) == (["logo"], ["s" * ALT_CHARACTERS])


@pytest.mark.parametrize(
    ("source", "links"),
    [
        (
            '<a data-href=bank href=" pri\nze?a&amp;b">my <b>bank</b></a>',
            [("prize?a&b", "my bank")],
        ),
        ("<a href=x>a<b hidden>salt</b></a>", [("x", "a")]),
        ("<a href=x><img src=y></a>", [("x", "")]),
        ("<base href=http://a.example/b/><a href=c>d</a>", [("http://a.example/b/c", "d")]),
        ("<base href='http://['><a href=c>d</a>", [("c", "d")]),
        ("<img src=y usemap=#m><map name=m><area href=x></map>", [("x", "")]),
        ("<form action=x><input><button formaction=y></button></form>", [("x", ""), ("y", "")]),
        ("<meta http-equiv=Refresh content='0; URL=x'>", [("x", "")]),
        ("<meta http-equiv=refresh content='1,http://a^b/'>", [("http://a^b/", "")]),
        ("<meta http-equiv=refresh content=30>", []),
        ("<iframe src=x></iframe>", [("x", "")]),
        ("<?xml version='1.0'?><svg><a xlink:href='x'><text>a</text></a></svg>", [("x", "a")]),
        ("<svg><a href='x'><rect width='9' height='9'/></a></svg>", [("x", "")]),
        ("<a href=x style=visibility:hidden><b style=visibility:visible>a</b></a>", [("x", "a")]),
        ("<a href=x style=display:block;height:90px></a>", [("x", "")]),
        ("<a href=good><img src=y style=width:0></a>", []),
        ("<div hidden><a href=good>a</a></div>", []),
        ("<a href=good style=color:#fff>a</a>", []),
        ("<a href=good></a><a href=good style=display:block> </a>", []),
        ("<a href=good><img src=y width=1 height=1></a>", []),
        ("<map name=m><area href=good></map>", []),
        ("<form action=good><input type=hidden></form>", []),
    ],
)
def test_links(source, links):
    assert [(url, text.strip()) for url, text in read_html(source).links] == links


def test_hidden_images_are_left_out_but_tracking_pixels_are_not():
    source = (
        "<p style=font-size:0><img src=pixel width=1 height=1><p style=opacity:0><img src=good>"
    )
    assert read_html(source).images == ["pixel"]


def test_markup_is_the_distinct_opening_tags_as_written():
    source = "<!DOCTYPE html><style><x></style><P CLASS='a'>b</P><!-- <y> --><P CLASS='a'><br/>"
    assert read_html(source).markup == ["!DOCTYPE html", "P CLASS='a'", "br/"]


def test_thousands_of_unused_rules_do_not_stop_the_cascade():
    junk = "".join(f".c{n}{{color:red}}" for n in range(5000))
    assert shown(f"<style>{junk}.x{{display:none}}</style><p class=x>salt<p>real") == "real"


@pytest.mark.parametrize(
    "source",
    [
        "<style>p{display:none}</style><p style=display:block>real",
        '<p title="<!--">re<b></b>al<p title="-->">',
        '<style><a b="</style>real<p title="">',
        "<svg><style><p>real<p></style>",
        "<script><!--<script></script><!--</script>real<p>-->",
    ],
)
def test_over_budget_no_text_is_lost(source):
    page = read_html(f"{JUNK}<a data-href=y href='x'></a><img src=z>{source}")
    assert "real" in page.text
    assert (page.is_unstyled, page.links, page.images) == (True, [("x", "")], ["z"])


def test_documents_share_the_budget():
    source = "<p>a" * 1000
    among_small, among_equals = budget_shares([4000] + [9] * 99), budget_shares([4000] * 100)
    assert sum(among_small) == pytest.approx(1)
    assert not read_html(source, among_small[0]).is_unstyled
    assert read_html(source, among_equals[0]).is_unstyled


@pytest.mark.parametrize("name", [name for name in SHAPES if name.endswith(("32 KB", "512 KB"))])
def test_a_hostile_shape_does_not_hide_the_text_after_it(name):
    assert WORD in read_html(SHAPES[name]().partition("\n\n")[2]).text


_CSS = st.lists(
    st.sampled_from(
        [*HIDING_STYLES, *HIDING_SHEETS, *"{}();:,\\'\"!@/*&[ ", "1e999", "calc(", "-"]
    ),
    max_size=8,
).map("".join)


@given(_CSS, _CSS)
def test_whatever_the_css_a_word_is_either_shown_or_hidden(sheet, inline):
    inline = inline.replace('"', "&quot;")
    page = read_html(f'<style>{sheet}</style><div><p class=x style="{inline}">word')
    assert (page.text + page.hidden).split() == ["word"]


NEAR_THE_LINES = st.sampled_from(
    [f"{name}:{value}" for name in ("color", "background", "BACKGROUND-COLOR")
     for value in ("#9f9f9f", "#a0a0a0", "#cfcfcf", "#d0d0d0", "#333", "#fff", "black", "inherit",
                   "rgb(255, 159, 255)", "rgba(0,0,0,.8)", "#ggg", "transparent")]
    + [f"font-size:{size}" for size in ("0", "3px", "4px", "6px", "50%", "1em", "14px!important")]
    + ["display:none", "display:flex", "display:inline", "display:block", "height:0", "height:1em",
       "overflow:hidden", "line-height:0", "margin-left:-450px", "padding:49px", "margin:-49px",
       "opacity:.3", "position:relative", "position:absolute;left:0", "text-indent:-900px",
       "--a:#333", "color:var(--a)", "visibility:hidden", "visibility:visible", "float:left"]
)  # fmt: skip
ELEMENTS = st.tuples(
    st.sampled_from(["div", "span", "table><tr><td", "a href=x", "small", "font color=white"]),
    st.lists(NEAR_THE_LINES, max_size=2).map(";".join),
)


@settings(max_examples=1000)
@given(
    st.sampled_from(["", "<!doctype html>", "<body text=white>"]), st.lists(ELEMENTS, max_size=5)
)
def test_skipping_simple_styles_gives_what_the_full_cascade_gives(start, elements):
    source = start + "".join(f'<{tag} style="x:y;{css}">a<br>b' for tag, css in elements)
    # A comment sends an element's style through the full cascade.
    quick, full = read_html(source), read_html(source.replace("x:y;", "/**/"))
    assert (quick.text.split(), quick.hidden.split()) == (full.text.split(), full.hidden.split())
