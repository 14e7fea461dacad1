"""docs/opa-settings.md lists every flag and key of the pinned OPA, and regogate treats each as the list says."""

import json
import re
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

from processes import ROOT, binary, tool

# OPA takes these, though its reference leaves them out.
UNDOCUMENTED = ["bundle.name", "bundle.prefix", "bundle.service", "bundle.polling", "server.logger_plugin"]
EXAMPLES = {
    "--addr": "127.0.0.1:0",
    "--diagnostic-addr": "127.0.0.1:0",
    "--compatible": "v1",
    "--signing-alg": "ES256",
    "--tls-cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
}
# No setting can have this value, so one that is read is found wrong.
ILL_TYPED = [[1]]


def run(*command, cwd=None) -> subprocess.CompletedProcess:
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600, check=False)


def listed(heading: str) -> dict[str, str]:
    """Each name of the table under `heading`, with its verdict."""
    section = (ROOT / "docs/opa-settings.md").read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.+`) \| (works|accepted|refused) \|", section, re.MULTILINE)
    return {name: verdict for names, verdict in rows for name in re.findall(r"`(.+?)`", names)}


def opas_flags() -> dict[str, list[str]]:
    """Each flag of `opa run`, with values that it takes."""
    usage = run(tool("opa"), "run", "--help").stdout.partition("\nFlags:")[2]
    found = re.findall(r"^ +(?:-\w, )?(--[\w-]+)(\[=true| \{.+?\})?", usage, re.MULTILINE)
    values = {flag: kind.strip(" {}[=").split(",") if kind else [EXAMPLES.get(flag, "1")] for flag, kind in found}
    return {flag: choices for flag, choices in values.items() if flag != "--help"}


def opas_keys(folder: Path) -> list[str]:
    version = (ROOT / "tests/e2e/opa-version.txt").read_text().strip()
    module = run(tool("go"), "mod", "download", "-json", f"github.com/open-policy-agent/opa@v{version}", cwd=folder)
    reference = Path(json.loads(module.stdout)["Dir"], "docs/docs/configuration.md").read_text()
    keys = re.findall(r"^\| `([a-z_][\w.\[\]]*)` +\| `", reference, re.MULTILINE)
    return sorted({key.replace("[_]", ".NAME") for key in keys} - {"services.NAME.name"} | set(UNDOCUMENTED))


def test_every_flag_is_listed_and_treated_as_listed(regogate):
    def verdict(flag: str, value: str) -> str:
        # Without --server, nothing starts.
        complaint = run(regogate, "run", f"{flag}={value}", "--server=false").stderr
        if f"not supported: {flag} (" in complaint:
            return "refused"
        assert "add --server" in complaint or "required arguments" in complaint, complaint
        return "works" if re.search(rf"^ +(-\w, )?{flag}\b(?!-)", usage, re.MULTILINE) else "accepted"

    usage = run(regogate, "run", "--help").stdout
    verdicts = {flag: {verdict(flag, value) for value in values} for flag, values in opas_flags().items()}
    assert verdicts == {flag: {verdict} for flag, verdict in listed("Flags").items()}


def findings(folder: Path, key: str, value) -> list[str]:
    """What regogate says of `key`, or of a section above it. A plugin that does not exist keeps it from starting."""
    config = {"plugins": {"made_up": {}}, "services": {"NAME": {"url": "http://127.0.0.1:1"}}}
    config |= {"bundle": {"name": "a"}} if key.startswith("bundle.") else {}
    *sections, last = key.split(".")
    holder = config
    for section in sections:
        holder = holder.setdefault(section, {})
    holder[last] = value
    (folder / "config.json").write_text(json.dumps(config))
    done = run(binary("regogate"), "run", "--server", "--addr=127.0.0.1:0", f"--config-file={folder}/config.json")
    assert done.returncode != 0
    lines = json.loads(done.stderr.splitlines()[-1])["err"].splitlines()
    names = "|".join(re.escape(".".join([*sections, last][: depth + 1])) for depth in range(len(sections) + 1))
    return [found[0] for line in lines if (found := re.search(rf"(?<![\w.])({names}) (is|must|has|adds) .*", line))]


def test_every_key_is_listed_and_treated_as_listed(tmp_path):
    rows, used, wrong = listed("Keys"), set(), {}
    for key in opas_keys(tmp_path):
        row = max((row for row in rows if fnmatchcase(key, row)), key=len, default=None)
        used.add(row)
        said = " ".join(findings(tmp_path, key, "a" if rows.get(row) == "refused" else ILL_TYPED))
        is_refused, is_unknown = "is not supported" in said, "is not a setting" in said
        is_as_listed = {
            "works": f"{key} must be" in said and not is_refused,
            "accepted": not is_refused and not is_unknown,
            "refused": re.search(r"is not supported: \w", said),
        }
        if not is_as_listed.get(rows.get(row)):
            wrong[key] = (rows.get(row), said)
    assert wrong == {}
    assert used == rows.keys()
