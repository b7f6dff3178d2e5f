"""report.html in a real browser."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import jostle

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>{{7*7}}' + "W" * 80
# The report forbids scripts, so it is measured from a page around it.
AROUND = """<iframe srcdoc="{page}" style="width:{width}px;height:800px;border:0" onload="
  const page = this.contentDocument;
  document.querySelector('pre').textContent = JSON.stringify({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    text: page.body.innerText, title: page.title, scripts: page.scripts.length,
    pictures: [...page.images].map(image => image.naturalWidth),
    lines: [...page.querySelectorAll('.chart polyline')].map(line => line.getTotalLength()),
    top: page.querySelector('.main').getBoundingClientRect().bottom,
  }})"></iframe><pre></pre>"""


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 1280])
def test_the_page(digits, tmp_path, width):
    report = jostle.evaluate(*digits, radii=[0.05, 0.1], effort="quick", class_names=[HOSTILE] * 10, name=HOSTILE)
    (tmp_path / "around.html").write_text(AROUND.format(page=html.escape(report.html()), width=width), encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "around.html").as_uri()], capture_output=True, text=True, timeout=120)
    seen = json.loads(html.unescape(re.search(r"<pre>(.+)</pre>", shown.stdout)[1]))

    assert seen["overflow"] == 0 and seen["top"] < 500
    assert seen["pictures"] == [8] * 24 and len(seen["lines"]) == 2 and min(seen["lines"]) > 300
    assert seen["scripts"] == 0 and HOSTILE in seen["title"] and seen["text"].count(HOSTILE) > 10
    assert re.search(rf"Consistent.*{report.robust_accuracy:.1%}.*Findings.*To repeat", seen["text"], re.DOTALL)
    assert not re.search(r'(src|href)="(?!data:)', report.html())
