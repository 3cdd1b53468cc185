"""The metrics give pycocoevalcap 1.2's values. Those below are its own, on these captions, so no test needs Java."""

import random
import shutil
import subprocess

import pytest

import evaluate
from evaluate import bleu, cider, rouge_l, tokenize
from experiments import extra_metrics

# Among them: words said too often, an exact copy, short ones, a tie in length, no match, and an empty one.
ITEMS = [
    (
        "A dog runs on the grass.",
        ["A brown dog runs on the grass.", "The dog is running in a park", "A puppy on a lawn."],
    ),
    ("the the the cat cat", ["The cat sleeps on the sofa.", "A cat, a cat and the kitten"]),
    ("Two men ride bikes down a steep hill", ["Two men ride bikes down a steep hill"]),
    (
        "a red bus",
        ["A red bus waits at a stop on a long and very busy street in the old town", "One big red bus is parked"],
    ),
    ("a plate of rice and beans", ["Rice and beans on a big plate", "a plate of hot rice"]),
    ("A man's T-shirt (blue) isn't dry.", ["The man's blue T-shirt isn't dry yet!", "A shirt (blue) that cannot dry"]),
    ("zebras", ["A boat on the lake.", "Someone rows"]),
    ("", ["A kite in the sky"]),
    (
        "a girl eats a slice of cake",
        ["a girl eats", "At a party a small girl happily eats a big slice of chocolate cake"],
    ),
]
BLEU = [0.896131, 0.77235, 0.646663, 0.521374]
ROUGE_L = [0.910448, 0.357771, 1.0, 0.458647, 0.739394, 0.637631, 0.0, 0.0, 1.0]
CIDER = [2.585733, 1.620931, 10.0, 1.141252, 3.637137, 2.656752, 0.0, 0.0, 2.286114]


def tokenized(items):
    return [tokenize(said) for said, _ in items], [list(map(tokenize, many)) for _, many in items]


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        (range(9), BLEU),  # shorter than their references
        ([1, 4, 8], [0.944444, 0.752773, 0.521302, 0.000063]),  # longer, and without a right 4-gram
        ([2, 8], [1.0, 0.919866, 0.813551, 0.739555]),
    ],
)
def test_bleu(chosen, expected):
    assert bleu(*tokenized([ITEMS[i] for i in chosen])) == pytest.approx(expected, abs=1e-6)


def test_bleus_brevity_penalty_goes_by_the_closest_reference_not_the_shortest():
    item = "a white horse eats hay", ["a horse", "a white horse eats some hay"]
    assert bleu(*tokenized([item])) == pytest.approx([0.818731, 0.709042, 0.649827, 0.57893], abs=1e-6)


def test_rouge_l():
    assert list(map(rouge_l, *tokenized(ITEMS))) == pytest.approx(ROUGE_L, abs=1e-6)


def test_cider():
    assert cider(*tokenized(ITEMS)).tolist() == pytest.approx(CIDER, abs=1e-6)


def test_the_six_scores_are_those_times_100():
    expected = dict(zip(["Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4"], BLEU), ROUGE_L=0.567099, CIDEr=2.658658)
    scores = evaluate.score(*zip(*ITEMS))
    assert list(scores) == list(expected)
    assert scores == pytest.approx({name: 100 * value for name, value in expected.items()}, abs=1e-4)


@pytest.mark.parametrize("references", [[["a dog"], ["a cat"]], [["."], ["..."]]])
def test_captions_without_words_score_nothing(references):
    assert list(evaluate.score(["", "."], references).values()) == pytest.approx([0] * 6, abs=1e-3)


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("A Dog's ball; the dogs' \"toys\".", "a dog 's ball the dogs toys"),
        ("He can't, cannot, isn't gonna.", "he ca n't can not is n't gon na"),
        ("A (red) [big] {old} T-shirt", "a -lrb- red -rrb- -lsb- big -rsb- -lcb- old -rcb- t-shirt"),
        ("3.5-inch nails cost $5, or 1,000 at 10:30", "3.5-inch nails cost $ 5 or 1,000 at 10:30"),
        ("Mr. Li of the U.S. in black/white & grey...", "mr. li of the u.s. in black/white & grey"),
        ("It’s five o'clock in the café!!", "it 's five o'clock in the café !!"),
        ("एक कुत्ता घास पर दौड़ रहा है।", "एक कुत्ता घास पर दौड़ रहा है ।"),
        ("<s>a <UNK> runs.</s> x < 3", "<s> a <unk> runs </s> x < 3"),
        ("ஒரு நாய் ஓடுகிறது", "ஒரு நாய் ஓடுகிறது"),
        ("كَلْبٌ يجري هنا", "كَلْبٌ يجري هنا"),
    ],
)
def test_tokens_are_the_penn_treebanks_and_marks_stay_in_their_words(caption, tokens):
    assert tokenize(caption) == tokens.split()


def test_an_accent_typed_apart_gives_the_same_token():
    assert tokenize("cafe\u0301s") == tokenize("caf\u00e9s") == ["caf\u00e9s"]


@pytest.mark.skipif(not shutil.which("java"), reason="pycocoevalcap's tokenizer needs Java")
def test_raw_captions_score_as_in_pycocoevalcap():
    pytest.importorskip("pycocoevalcap")
    from experiments.bench import reference_scores

    rng = random.Random(0)
    pool = (
        """A the Dog's dogs' can't cannot isn't (red) [big] T-shirt, "runs" 3.5 $5 black/white U.S. on; & café grass!"""
    )
    pool = pool.split()
    said, truths = [], []
    for i in range(200):
        truths.append([" ".join(rng.choices(pool, k=rng.randint(3, 12))) + " now." for _ in range(i % 5 + 1)])
        said.append(" ".join(truths[-1][0].split()[1:] + rng.choices(pool, k=rng.randint(0, 2))))
    said[-1] = ""
    assert list(evaluate.score(said, truths).values()) == pytest.approx(reference_scores(said, truths), abs=1e-4)


@pytest.mark.parametrize(
    ("banner", "message"),
    [
        ('openjdk version "17.0.15" 2025-04-15', "needs Java 8 to 14, and the PATH has Java 17"),
        ('Picked up JAVA_TOOL_OPTIONS: -Xmx1g\nopenjdk version "21" 2023-09-19', "has Java 21"),
        ("Unable to locate a Java Runtime.", "doesn't start"),
        ('java version "1.8.0_312"', "get_stanford_models"),
        ('openjdk version "11.0.2" 2019-01-15', "get_stanford_models"),
    ],
)
def test_spice_says_what_it_needs(monkeypatch, tmp_path, banner, message):
    spice = pytest.importorskip("pycocoevalcap.spice.spice")
    monkeypatch.setattr(spice, "__file__", str(tmp_path / "spice.py"))  # with no parser beside it
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", lambda args, **options: subprocess.CompletedProcess(args, 0, "", banner))
    with pytest.raises(OSError, match=message):
        extra_metrics.java_metric("SPICE")
