"""Drives Debian's Firefox over Marionette, its own protocol. Playwright needs a patched build."""

import base64
import itertools
import json
import socket
import subprocess
import time
from contextlib import contextmanager

PATIENCE = 120
BACKSPACE = "\ue003"
# A fresh profile would look for updates, portals and remote settings. With these it resolves no name, and whatever
# it still tries goes to a proxy of ours that never answers.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_remote_dns": True,
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "dom.push.connection.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    """The few methods of a Playwright page that the tests of both browsers use."""

    def __init__(self, connection):
        self._stream, self._ids = connection.makefile("rwb"), itertools.count()
        self._receive()
        self.send("WebDriver:NewSession")
        self.send("WebDriver:SetWindowRect", width=1200, height=900)

    def send(self, command, **parameters):
        packet = json.dumps([0, next(self._ids), command, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(packet), packet))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value") if isinstance(result, dict) else result

    def _receive(self):
        length = b""
        while not length.endswith(b":"):
            length += (byte := self._stream.read(1))
            assert byte, "Firefox closed the connection"
        return json.loads(self._stream.read(int(length[:-1])))

    def _element(self, selector):
        [id] = self.send("WebDriver:FindElement", using="css selector", value=selector).values()
        return id

    def goto(self, url):
        self.send("WebDriver:Navigate", url=url)

    def set_viewport_size(self, size):
        self.send("WebDriver:SetWindowRect", **size)

    def go_back(self):
        self.send("WebDriver:Back")

    def reload(self):
        self.send("WebDriver:Refresh")

    def evaluate(self, expression):
        return self.send("WebDriver:ExecuteScript", script=f"return {expression}", args=[])

    def click(self, selector):
        self.send("WebDriver:ElementClick", id=self._element(selector))

    def fill(self, selector, text):
        self.send("WebDriver:ElementClear", id=self._element(selector))
        self.send("WebDriver:ElementSendKeys", id=self._element(selector), text=text or f" {BACKSPACE}")

    def pdf(self):
        return base64.b64decode(self.send("WebDriver:Print"))

    def inner_text(self, selector):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).innerText")


@contextmanager
def running_firefox(program, profile):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        preferences = PREFERENCES | {"network.proxy.socks_port": proxy.getsockname()[1]}
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
        (profile / "user.js").write_text("".join(lines))
        command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile, "about:blank"]
        env = {"HOME": str(profile), "PATH": "/usr/bin:/bin", "MOZ_CRASHREPORTER_DISABLE": "1"}
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                with socket.create_connection(("127.0.0.1", _port(profile, process)), PATIENCE) as connection:
                    yield Firefox(connection)
            finally:
                process.kill()


def _port(profile, process):
    file, deadline = profile / "MarionetteActivePort", time.monotonic() + PATIENCE
    while not (file.exists() and file.read_text().strip()):
        assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
        time.sleep(0.1)
    return int(file.read_text())
