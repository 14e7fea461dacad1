"""A ConfigMap or Secret volume, laid out and updated in the kubelet's steps."""

import shutil
from pathlib import Path


class Mount:
    def __init__(self, path: Path, files: dict[str, str]) -> None:
        self.path = path
        self.generations = 0
        path.mkdir(parents=True)
        self.swap(files)

    def swap(self, files: dict[str, str]) -> None:
        old = self.path / f"..generation_{self.generations}"
        self.generations += 1
        new = self.path / f"..generation_{self.generations}"
        new.mkdir()
        for name, text in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_text(text)
        (self.path / "..data_tmp").symlink_to(new.name)
        (self.path / "..data_tmp").rename(self.path / "..data")
        visible = {Path(name).parts[0] for name in files}
        for name in visible:
            if not (self.path / name).is_symlink():
                (self.path / name).symlink_to(f"..data/{name}")
        for entry in self.path.iterdir():
            if not entry.name.startswith("..") and entry.name not in visible:
                entry.unlink()
        if old.exists():
            shutil.rmtree(old)
