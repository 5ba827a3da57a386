"""A minimal WebDriver BiDi client, which drives stock Chromium and Firefox alike."""

import asyncio
import itertools
import json
import re
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import aiohttp
import psutil

PROGRAMS = {"chromium": ("chromedriver", "chromium"), "firefox": ("firefox-esr", "firefox")}
_TIMEOUT = 120  # seconds
_CHROMIUM_ARGUMENTS = [
    "--headless",
    "--no-sandbox",  # it cannot start as root otherwise
    "--hide-scrollbars",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,",
    "browser.download.alwaysOpenPanel": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.w3c_touch_events.enabled": 1,
    "general.smoothScroll": False,
    "pdfjs.disabled": True,  # it would open a saved PDF file in a new tab
}


def is_installed(browser_name):
    paths = map(shutil.which, PROGRAMS[browser_name])
    return all(paths) if browser_name == "chromium" else any(paths)


def wait_until(function):
    """Return the first true result of `function`."""
    deadline = time.monotonic() + _TIMEOUT / 4
    while not (result := function()):
        assert time.monotonic() < deadline, "timeout"
        time.sleep(0.02)
    return result


class Browser:
    """One tab. `events` lists those that have arrived, and `download_directory` receives its downloads."""

    def __init__(self, runner, socket, download_directory):
        self._runner = runner
        self._socket = socket
        self._ids = itertools.count()
        self.download_directory = download_directory
        self.events = []
        self.tab = self.context = None  # scripts and input go to `context`, which is the tab or a frame in it

    def send(self, method, **params):
        command_id = next(self._ids)
        self._runner.run(self._socket.send_json({"id": command_id, "method": method, "params": params}))
        while (message := self._runner.run(self._socket.receive_json(timeout=_TIMEOUT))).get("id") != command_id:
            self.events.append(message)
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url, width, height=800):
        self.context = self.tab
        self.send("browsingContext.setViewport", context=self.tab, viewport={"width": width, "height": height})
        self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def enter_frame(self):
        (tab,) = self.send("browsingContext.getTree", root=self.tab)["contexts"]
        self.context = tab["children"][0]["context"]

    def evaluate(self, expression):
        """Return the value of a JavaScript `expression`, in which `$` and `$$` select one or all elements."""
        script = f"""(async () => {{
            const $ = (selector) => document.querySelector(selector);
            const $$ = (selector) => [...document.querySelectorAll(selector)];
            return JSON.stringify(await ({expression}) ?? null);
        }})()"""
        reply = self.send("script.evaluate", expression=script, target={"context": self.context}, awaitPromise=True)
        assert reply["type"] == "success", reply["exceptionDetails"]["text"]
        return json.loads(reply["result"]["value"])

    def wait_for_frames(self):
        """Wait until the page has handled pending input and scroll events."""
        self.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")

    def get_bounds(self, selector):
        return self.evaluate(f"$({selector!r}).getBoundingClientRect()")

    def scroll_to(self, selector, block="center"):
        self.evaluate(f"$({selector!r}).scrollIntoView({{block: {block!r}}})")
        self.wait_for_frames()
        return self.get_bounds(selector)

    def move_pointer(self, *steps, pointer_type="mouse"):
        """Each of `steps` is a point (x, y) in the viewport, "down" or "up"."""
        actions = [
            {"type": f"pointer{step.capitalize()}", "button": 0}
            if isinstance(step, str)
            else {"type": "pointerMove", "x": step[0], "y": step[1]}
            for step in steps
        ]
        self._perform(type="pointer", id=pointer_type, parameters={"pointerType": pointer_type}, actions=actions)

    def click(self, selector, pointer_type="mouse"):
        bounds = self.scroll_to(selector)
        point = bounds["x"] + min(10, bounds["width"] / 2), bounds["y"] + min(10, bounds["height"] / 2)
        self.move_pointer(point, "down", "up", pointer_type=pointer_type)

    def press_keys(self, *keys):
        """Hold `keys` down in turn, and then release them."""
        actions = [{"type": "keyDown", "value": key} for key in keys]
        actions += [{"type": "keyUp", "value": key} for key in reversed(keys)]
        self._perform(type="key", id="keyboard", actions=actions)

    def _perform(self, **source):
        self.send("input.performActions", context=self.context, actions=[source])
        self.wait_for_frames()


@contextmanager
def _run_program(command, port_pattern, log_file):
    """Yield the port that the program logs, and afterwards kill it with its children."""
    with log_file.open("w") as log, psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT) as process:
        try:
            yield wait_until(lambda: re.search(port_pattern, log_file.read_text(errors="replace")))[1]
        finally:
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()


async def _create_client():
    return aiohttp.ClientSession()


async def _start_chromium(client, port, profile):
    options = {"binary": shutil.which("chromium"), "args": [*_CHROMIUM_ARGUMENTS, f"--user-data-dir={profile}"]}
    request = {"capabilities": {"alwaysMatch": {"webSocketUrl": True, "goog:chromeOptions": options}}}
    async with client.post(f"http://127.0.0.1:{port}/session", json=request) as response:
        assert response.ok, await response.text()
        return (await response.json())["value"]["capabilities"]["webSocketUrl"]


async def _connect(client, url):
    return await client.ws_connect(url, max_msg_size=0)


@contextmanager
def launch_browser(browser_name, directory):
    """Yield a headless `Browser` that resolves no host name. `directory` receives its profile, log and downloads."""
    profile = directory / "profile"
    download_directory = directory / "downloads"
    log_file = directory / "browser.log"
    profile.mkdir()
    download_directory.mkdir()
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())
        client = runner.run(_create_client())
        stack.callback(lambda: runner.run(client.close()))
        if browser_name == "chromium":
            port = stack.enter_context(
                _run_program(["chromedriver", "--port=0"], r"successfully on port (\d+)", log_file)
            )
            url = runner.run(_start_chromium(client, port, profile))
        else:
            lines = [
                f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in _FIREFOX_PREFERENCES.items()
            ]
            (profile / "user.js").write_text("\n".join(lines))
            program = next(filter(shutil.which, PROGRAMS["firefox"]))
            command = [program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
            port = stack.enter_context(_run_program(command, r"listening on ws://127.0.0.1:(\d+)", log_file))
            url = f"ws://127.0.0.1:{port}/session"
        browser = Browser(runner, runner.run(_connect(client, url)), download_directory)
        if browser_name == "firefox":
            browser.send("session.new", capabilities={})
        browser.tab = browser.send("browsingContext.create", type="tab")["context"]
        behaviour = {"type": "allowed", "destinationFolder": str(download_directory)}
        browser.send("browser.setDownloadBehavior", downloadBehavior=behaviour)
        yield browser
