"""Driving the Globus mover by hand, between two sites on this host."""

import hashlib
import secrets
from dataclasses import replace
from pathlib import Path

from sites.models import Login, Site
from transfers import sources
from transfers.models import GlobusAccount, MoverTask
from transfers.movers import Move
from transfers.movers.globus.mover import GlobusMover


def md5(text):
    return "md5:" + hashlib.md5(text.encode()).hexdigest()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Lab:
    """Two sites, whose collections each begin below the file system's root. Each call has a new mover."""

    def __init__(self, globus, user, top, unix_user=None):
        self.globus, self.user, self.top, self.last_id = globus, user, top, 0
        self.data, self.root = top / "near/data", top / "far/scratch/swif dir"
        self.data.mkdir(parents=True)
        self.root.mkdir(parents=True)
        self.near, self.far = (globus.add_collection(top / name, unix_user) for name in ("near", "far"))
        Site.objects.create(
            name="lab",
            batch="slurm",
            root=str(top / "near/swif"),
            home=True,
            globus_collection=self.near,
            globus_path="/swif",
            globus_paths={str(self.data): "/data"},
        )
        Site.objects.create(
            name="centre",
            batch="slurm",
            root=str(self.root),
            mover="globus",
            globus_collection=self.far,
            globus_path="/scratch/swif dir",
        )
        for site in Site.objects.all():
            how = {"method": "sudo", "unix_name": unix_user} if unix_user else {"method": "server"}
            Login.objects.update_or_create(user=user, site=site, defaults=how)
        globus.link(user)

    @property
    def mover(self):
        return GlobusMover(*(Login.objects.get(user=self.user, site__name=name) for name in ("centre", "lab")))

    @property
    def trouble(self):
        return GlobusAccount.objects.get(user=self.user).trouble

    def configure(self, name, **values):
        site = Site.objects.get(name=name)
        vars(site).update(values)
        site.save()

    def input(self, name, text="raw", **values):
        self.last_id += 1
        source, copy = str(write(self.data / name, text)), f"{self.root}/input/{self.last_id}"
        stamp = sources.on_disk(self.mover.home, [source])[source].stamp
        return replace(Move(self.last_id, source, copy, f"{copy}.part", len(text), stamp), **values)

    def inputs(self, count):
        return [self.input(f"run{number}", f"raw {number}") for number in range(count)]

    def output(self, name, text="result", to=None):
        self.last_id += 1
        source, to = write(self.root / "jobs" / name, text), Path(to or self.data / "out" / name)
        return Move(self.last_id, str(source), str(to), f"{to.parent}/.swif-{self.last_id}.part", len(text))

    def reserve(self, moves):
        mover = self.mover
        return MoverTask.objects.create(
            login=mover.login,
            home=mover.home,
            storage=mover.login.storage,
            kind="globus",
            inbound="/input/" in moves[0].destination,
            token=secrets.token_hex(8),
            root=mover.home.root,
            submission_id=mover.reserve(),
        )

    def start(self, moves):
        self.mover.start(task := self.reserve(moves), moves)
        return task

    def follow(self, task, moves):
        progress = self.mover.follow({task: moves})[task]
        task.external_id = progress.external_id
        return progress

    def until(self, task, moves, condition):
        seen = []
        self.globus.wait_for(lambda: seen.append(self.follow(task, moves)) or condition(seen[-1]))
        return seen[-1]

    def finish(self, task, moves):
        """The results of all its looks."""
        results = {}

        def ended():
            self.last = self.follow(task, [move for move in moves if move.id not in results])
            results.update(self.last.results)
            return not self.last.running

        self.globus.wait_for(ended)
        self.mover.forget({task: [move for move in moves if move.id not in results]})
        assert not [*self.top.rglob("*.part"), *self.top.rglob("task-*")]
        return results

    def move(self, moves):
        return self.finish(self.start(moves), moves)


def errors(results):
    return {each: moved.error for each, moved in results.items() if moved.error}


def delivered(results, *moves):
    return all(
        not results[it.id].error and Path(it.destination).read_text() == Path(it.source).read_text() for it in moves
    )
