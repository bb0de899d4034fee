"""Linux hosts made of namespaces, on a network of their own with no route out. It takes root.

Each has its own processes, name, home and /tmp, and all share /srv/data.
"""

import subprocess
from pathlib import Path

import psutil

from tests.helpers import eventually

ADDRESSES = {"laptop": "10.9.0.1", "head": "10.9.0.10", "one": "10.9.0.11", "two": "10.9.0.12"}
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

_BOOT = """
set -e
hostname "$1"
ip link set lo up
for folder in /srv /run /dev/shm; do mount -t tmpfs tmpfs $folder; done
mkdir /srv/home /srv/data /srv/checkout /srv/wheels /run/sshd
mount --bind "$2/$1/home" /srv/home
mount --bind "$2/data" /srv/data
if [ "$1" = laptop ]; then mount --bind "$3" /srv/checkout; mount --bind "$4" /srv/wheels; fi
for file in passwd hosts resolv.conf; do mount --bind "$2/$file" /etc/$file; done
cp "$2/key" "$2/key.pub" /run
mount --bind "$2/$1/tmp" /tmp
/usr/sbin/sshd -f /dev/null -h /run/key -o AuthorizedKeysFile=/run/key.pub -o StrictModes=no
echo up
read _
"""


class Hosts:
    def __init__(self, folder: Path, checkout: Path, wheels: Path):
        self.data, self._keepers, self._inits = folder / "data", [], {}
        self.data.mkdir(exist_ok=True)
        if not (folder / "key").exists():
            subprocess.run(["ssh-keygen", "-qN", "", "-f", folder / "key"], check=True)
        (folder / "passwd").write_text(
            "root:*:0:0::/srv/home:/bin/bash\nsshd:*:100:65534::/run/sshd:/bin/false\n"
        )
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
        (folder / "resolv.conf").touch()
        for name in ADDRESSES:
            for part in ("home", "tmp"):
                (folder / name / part).mkdir(parents=True, exist_ok=True)
            self._boot(name, folder, checkout, wheels)
        self._connect()

    def start(self, name, script, **options):
        enter = [
            "nsenter",
            "--target",
            str(self._inits[name]),
            "--net",
            "--pid",
            "--mount",
            "--uts",
        ]
        return subprocess.Popen(
            [*enter, "bash", "-c", f"cd; {script}"],
            env={"PATH": PATH, "HOME": "/srv/home", "USER": "root", "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            text=True,
            **options,
        )

    def run(self, name, script):
        process = self.start(name, script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output = process.communicate(timeout=600)[0]
        assert process.returncode == 0, output
        return output

    def cut_off(self, name):
        self.run("laptop", f"ip link set dev to-{name} down")

    def programs(self, name):
        return {each.name() for each in psutil.Process(self._inits[name]).children(recursive=True)}

    def close(self):
        """When the first process of a PID namespace ends, so do all the others."""
        for keeper in self._keepers:
            keeper.communicate("\n")

    def _boot(self, name, *folders):
        unshare = ["unshare", "--net", "--pid", "--mount-proc", "--uts", "--kill-child"]
        keeper = subprocess.Popen(
            [*unshare, "bash", "-c", _BOOT, "boot", name, *folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": PATH},
            text=True,
        )
        self._keepers.append(keeper)
        assert keeper.stdout.readline() == "up\n"
        self._inits[name] = psutil.Process(keeper.pid).children()[0].pid

    def _connect(self):
        self.run("laptop", "ip link add name eth0 type bridge")
        for name, address in ADDRESSES.items():
            if name != "laptop":
                cable = f"name to-{name} type veth peer name eth0 netns {self._inits[name]}"
                laptop = ["nsenter", "--target", str(self._inits["laptop"]), "--net"]
                subprocess.run([*laptop, "ip", "link", "add", *cable.split()], check=True)
                self.run("laptop", f"ip link set dev to-{name} master eth0 up")
            self.run(name, f"ip address add {address}/24 dev eth0 && ip link set dev eth0 up")
            assert "default" not in self.run(name, "ip route")
        eventually(lambda: "NO-CARRIER" not in self.run("laptop", "ip link show up"))
