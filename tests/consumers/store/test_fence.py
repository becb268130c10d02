"""Every script declares every key that it touches, which is what keeps it whole while a cluster moves its slot."""

import re
from contextlib import closing

import pytest

from consumers.store.fence import KEY_POSITIONS, run
from consumers.store.server import Server
from tests.support.needs import ROOT


def key_positions(redis, name):
    """According to Redis: the first, the last (-1 for the command's last argument) and the step."""
    [found] = redis.client.execute_command("COMMAND", "INFO", name).values()
    assert "movablekeys" not in found["flags"], name
    return found["first_key_pos"], found["last_key_pos"], found["step_count"]


def test_a_commit_looks_for_keys_where_redis_does(redis):
    for name, positions in KEY_POSITIONS.items():
        first, last, step = key_positions(redis, name)
        assert range(9)[positions] == range(first, last % 9 + 1, step), name


def test_a_commit_with_a_command_whose_keys_are_unknown_is_not_sent(redis, game_name):
    with closing(Server(redis.url)) as server, pytest.raises(KeyError, match="COPY"):
        run(server, game_name, [("SET", game_name, 1), ("COPY", game_name, "other")])
    assert not redis.client.exists(game_name)


def test_every_other_script_takes_its_keys_from_those_declared(redis):
    calls = 0
    for path in (path for package in ("consumers", "service") for path in (ROOT / package).rglob("*.py")):
        source = path.read_text().replace("redis.call(unpack(ARGV" * (path.name == "fence.py") or "\0", "")
        named = ", ".join(re.findall(r"local ([\w, ]+) = unpack\(KEYS\)", source)).split(", ")
        for call in re.findall(r"redis\.p?call\(([^)]*)", source):
            name, *arguments = (part.strip() for part in call.split(","))
            # One script is given its command by the caller.
            for command in re.findall(r'_read\(store, "(\w+)"', source) if name == "ARGV[1]" else [name.strip("'")]:
                first, last, step = key_positions(redis, command)
                for key in arguments[first - 1 : last if last > 0 else None : step] if first else []:
                    assert re.fullmatch(r"KEYS\[[^]]+]", key) or key in named, f"{path.name}: {call}"
            calls += 1
    assert calls > 20
