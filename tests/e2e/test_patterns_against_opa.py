"""Generated patterns, large collections and fractions get the real OPA's answers.

They reach what the short arguments of test_builtins_against_opa.py do not: loops that match nothing, long lists of
alternatives, long texts, and the ways of computing that depend on an operand's size. BUILTIN_SEED makes another round.
"""

import random

from processes import tool
from test_builtins_against_opa import CALLS, SEED, answers, same

ATOMS = ["a", "b", "ab", "K", "s", "/", "é", ".", "[^/]", "[a-k]", r"\w", r"\W", r"\pL", r"\PL", "[[:^lower:]]"]
EMPTY = ["", "^", "$", r"\b", r"\B", "(?i)", "(?m)", "(?U)", "(?s)"]
REPEATS = ["", "", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{0,2}?", "{2,}", "{1,70}"]
LETTERS = ["a", "a", "b", "ab", "A", "k", "K", "\u212a", "s", "\u017f", "/", "é", "É", "\n", " ", "😀"]
GLOBS = ["a", "b", "/", "é", "*", "**", "?", "[a-k]", "[!a]", "{a,b/}", "{a*,?b}", r"\a"]


def regex(rng, depth):
    def piece():
        match rng.randrange(10):
            case 0 | 1:
                return rng.choice(EMPTY)
            case 2 | 3 if depth:
                choices = "|".join(regex(rng, depth - 1) for _ in range(rng.randint(1, 3)))
                return f"({choices}){rng.choice(REPEATS[:-1])}"
            case 4 if depth:
                words = ("".join(rng.choices("abk/", k=rng.randint(1, 3))) for _ in range(20))
                return f"({'|'.join(words)}){rng.choice(REPEATS[:-1])}"
            case _:
                return rng.choice(ATOMS) + rng.choice(REPEATS)

    return "".join(piece() for _ in range(rng.randint(1, 3)))


def text(rng, most=8):
    return "".join(rng.choices(LETTERS, k=rng.choice([most, 2, 4, 6, 8])))


def differences(calls, regogate, folder):
    theirs, ours = (answers(program, calls, folder) for program in (tool("opa"), regogate))
    assert sum(map(bool, theirs)) > len(calls) * 0.8
    return [(call, wanted, got) for call, wanted, got in zip(calls, theirs, ours, strict=True) if not same(wanted, got)]


def test_patterns_agree(regogate, tmp_path):
    rng = random.Random(SEED)
    rounds = range(10 * CALLS)
    calls = [("regex.find_all_string_submatch_n", [regex(rng, 2), text(rng, 150), -1]) for _ in rounds]
    calls += [("regex.replace", [text(rng), regex(rng, 1), "<$0|$1>"]) for _ in rounds]
    calls += [("regex.split", [regex(rng, 1), text(rng)]) for _ in rounds]
    for _ in rounds:
        pattern = "".join(rng.choices(GLOBS, k=rng.randint(1, 4)))
        subject = "".join(rng.choices("ab/", k=rng.randint(1, 5)))
        calls.append(("glob.match", [pattern, ["/"], subject]))
    long = "é " + "ab" * 20_000 + "c"
    patterns = ["(a|b)*(c)", "(a|ab|b)*d", "([^/]{1,40})c$", r"\b(?:ab)+?(c)"]
    calls += [("regex.find_n", [pattern, long, 2]) for pattern in patterns]
    assert not differences(calls, regogate, tmp_path)[:5]


def test_large_operands_and_fractions_agree(regogate, tmp_path):
    rng = random.Random(SEED)

    def names(most):
        return [f"n{rng.randrange(120)}" for _ in range(rng.choice([1, 3, most]))]

    def table(depth=1):
        return {name: table(0) if depth and rng.random() < 0.3 else rng.randrange(9) for name in names(20 + 40 * depth)}

    def fraction():
        return round(rng.uniform(-1, 1) * 10 ** rng.randrange(7), rng.randint(1, 6)) + 1

    calls = []
    for _ in range(CALLS // 3):
        graph = {f"n{n}": names(4) for n in range(100)}
        calls.append(("graph.reachable", [graph, names(5)]))
    for name, arguments in {
        "graph.reachable_paths": lambda: [{f"n{n}": [f"n{2 * n + 1}", f"n{2 * n + 2}"] for n in range(90)}, names(9)],
        "object.union_n": lambda: [[table() for _ in range(3)]],
        "object.filter": lambda: [table(), rng.choice([table(0), names(60)])],
        "object.remove": lambda: [table(), rng.choice([table(0), names(60)])],
        "strings.any_prefix_match": lambda: [[f"{name}/a" for name in names(20)], [f"{name}/" for name in names(20)]],
        "strings.any_suffix_match": lambda: [names(20), names(20)],
        "strings.replace_n": lambda: [dict.fromkeys(names(30), "x"), " ".join(names(30))],
        "sum": lambda: [[fraction() for _ in range(9)]],
        **{name: lambda: [fraction(), fraction()] for name in ("plus", "minus", "mul", "div")},
        **{name: lambda: [rng.choice([fraction(), -2.5, 0.5])] for name in ("abs", "ceil", "floor", "round")},
    }.items():
        calls += [(name, arguments()) for _ in range(CALLS // 3)]
    assert not differences(calls, regogate, tmp_path)[:5]
