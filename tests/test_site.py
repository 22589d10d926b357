"""The manual as a site: what `make docs` builds."""

import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from scripts.build_site import ROOT, Pages, build, manual, navigation, page_name


def test_every_page_is_in_the_navigation_once():
    pages, listed = list(map(page_name, manual())), navigation()
    assert [page for page in pages if page not in listed] == [], "add these to `nav` in zensical.toml"
    assert sorted(listed) == sorted(pages)


def small_checkout(root, readme):
    files = {
        "README.md": readme,
        "examples/README.md": "# Examples\n",
        "examples/shop/notes.md": "```\n[no link](gone.md)\n```\n",
        "docs/site.css": "",
        ".ci/run": "make test\n",
        "zensical.toml": '[project]\nsite_name = "x"\ndocs_dir = "build/pages"\nnav = ["index.md"]\n',
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_links_into_the_checkout_lead_to_pages_and_code_is_left_alone(tmp_path):
    code = "`[a](b)`\n\n```text\n[a](b)\n```\n"
    Pages(small_checkout(tmp_path, "[a](examples/shop) [`b`](.ci/run) [c](examples#top) " + code)).write()
    pages = tmp_path / "build" / "pages"
    links = "[a](examples/shop/files.md) [`b`](dot-ci/run.md) [c](examples/index.md#top) "
    assert (pages / "index.md").read_text() == links + code
    assert "[`notes.md`](notes.md.txt.md)" in (pages / "examples/shop/files.md").read_text()
    assert "````text\n```\n[no link]" in (pages / "examples/shop/notes.md.txt.md").read_text()


@pytest.mark.parametrize(
    ("link", "said"),
    [
        ("docs/gone.md", "README.md: the link to docs/gone.md is broken"),
        ("..", "README.md: the link to .. is broken"),
        pytest.param("examples/README.md#gone", "anchor does not exist", marks=pytest.mark.slow),
    ],
)
def test_a_broken_link_fails_the_build(tmp_path, capfd, link, said):
    assert build(small_checkout(tmp_path, f"# Start\n\n[there]({link})\n")) != 0
    assert said in "".join(capfd.readouterr())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site") / "checkout"
    unused = shutil.ignore_patterns(".git", ".venv", ".*cache", "__pycache__", "node_modules", "build")
    shutil.copytree(
        ROOT, root, ignore=lambda at, names: names if at.endswith(".ci/temporal") else unused(at, names)
    )
    assert build(root) == 0
    return root / "build" / "site"


def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@pytest.mark.slow
def test_each_page_reads_as_it_does_in_plain_markdown(site):
    """Python-Markdown, unlike GitHub, wants an empty line before a list and four spaces to nest one."""

    def outline(html):
        for anchor in html.select(".headerlink"):
            anchor.decompose()
        counts = {
            tag: len(html.select(tag)) for tag in ("li", "li li", "li pre", "pre", "td", "em", "strong")
        }
        return counts, html.get_text().split()

    for page in manual():
        plain = BeautifulSoup(MarkdownIt().enable("table").render(page.read_text("utf-8")), "html.parser")
        assert outline(parsed((site / page_name(page)).with_suffix(".html")).article) == outline(plain), page


@pytest.mark.slow
def test_every_link_on_the_site_leads_to_a_file(site):
    for page in set(site.rglob("*.html")) - {site / "404.html"}:
        for element in parsed(page).select("article [href], article [src]"):
            address = urlsplit(element.get("href") or element["src"])
            assert address.scheme or not address.path or (page.parent / unquote(address.path)).is_file(), page


@pytest.mark.slow
def test_a_reader_searches_and_follows_a_link_to_the_source(site, page):
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        origin, elsewhere = f"http://127.0.0.1:{server.server_port}/", []
        page.route(
            lambda url: not url.startswith(origin), lambda route: (elsewhere.append(route), route.abort())
        )
        try:
            page.goto(origin)
            page.locator(".md-search__button").click()
            page.get_by_role("combobox").fill("preview_rerun")
            page.locator("a[href*='api.html'][href$='#enginepreview_rerun']").click()
            page.get_by_role("link", name="Architecture", exact=True).click()
            page.locator("article").get_by_role("link", name="Engine", exact=True).click()
            page.wait_for_url("**/goalgraph/engine.py.html")
            assert "class Engine:" in page.locator("article").inner_text()
        finally:
            server.shutdown()
    assert elsewhere == []
