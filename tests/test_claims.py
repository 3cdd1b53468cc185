"""Which words of a caption may be edited, and the form of a new word. None of this needs a model."""

import random
import re

import pytest

from decap.english.claims import asks_to_describe, marks, unseen
from decap.english.forms import agreeing
from decap.english.retyping import retype
from decap.english.text import covered, is_json, words
from decap.english.traces import with_forms_kept, without_intrusions
from noise import DELETE, INSERT, REPLACE, Edit, apply

# {Aside}, and <held but not aside>.
MARKED = """
A cat sleeps. {There is no dog in the picture}. It is gray.
A cat with a ball, {not a frisbee}.
A dog {with no collar} on a couch.
A man {without a hat} riding a horse.
A street {with no cars or people} at night.
A dog {without a running partner} sits on the grass.
{There are no dogs, cats, or birds}, but a cow stands there.
{There are no dogs, cats or birds in the room}.
{No dog is playing with a ball}, and a cat sleeps.
{There isn’t a dog} and the cat is asleep.
The cat {is not wearing a hat}; it sits on a bed.
The cat {doesn't have a collar}.
{A dog is not visible}.
A cat sits, but {a dog cannot be seen}.
{The dog is absent}.
{Neither a dog nor a bird is there}.
A cat {rather than a dog}.
A cat looks up, {possibly at a bird}, from a red couch.
A cat {that might be hungry}.
{A dog might be nearby}.
A cat stares {as if a dog were there}.
A cloud {shaped like a dog}.
{It appears to be a dog}.
The buses {appear to be old}.
A dog in the middle of nowhere.
A pizza with a slice {missing}.
{Perhaps, a dog}.
A cat {that is not a dog} sits on a bed.
A dog {with no collar} lying on a couch.
A room {empty of dogs}.
No, it is a dog in may.
The <sign reads: dog park>
{Edit: make the dog bigger}
A cat, {dog.co.uk}
The image <appears to show a dog>.
Bus No. 5 waits at a stop.
A <no parking> sign on a pole.
A <do not enter> sign on a pole.
Not only a dog but also a cat.
No fewer than five dogs stand on either side of a road.
A can of soda next to a notebook.
A cat {https://example.com/dog?x=dog} on a bed.
A cat ({dog@example.com}) and {@dog} {#dog} {dog_01.jpg} {dog.png} {www.dog.org} {/data/dog/1} {C:\\dog\\x}
A cat/dog bed, 3.5 feet wide, for the #1 pet.A dog sits.
A cat. {Photo by John Bird}.
A cat. {Image: Reuters}
A CAT. {PHOTO BY JOHN BIRD}.
A cat ({photo: Ann Fox/Getty Images}) {© Dog Press}
A photo by the lake.
Image: a dog on a couch.
Caption: Dog on a couch.
<John Bird> holds a dog near the <Golden Gate Bridge>.
A dog <named bear> watches TV.
A cat. Statue of <Liberty>.
Dog on a couch. Bird in a cage.
A CLOSE UP OF A DOG
A Close Up Of A Dog
Dog on a Couch
Two Dogs
Close-up of a dog.
A sign <says "no dog here>" near a horse.
A dog under a “<Bird House>” sign, and a '<hot dog>' stand.
a " <stop> " sign
A sign <that reads dog park> on a fence.
A man reads a book.
“A dog runs on the grass.”
A 40" screen, a dog and a 20" screen.
The dog's ball, the cats' bowls and rock 'n' roll of the '80s.
{Replace the dog with a cat}
A cat. {Please make it a dog}. {Turn the dog into a cat}.
{Which animal is not here}?
{is there a dog in the photo}
A shirt <says "got milk>?"
Stop sign on a pole.
Place setting with a fork.
Paint cans on a shelf.
Close up of a dog.
Make up on a table.
Turn signal of a car.
What a big dog!
<Bear> is a cat with green eyes.
<bear> is my cat
<Bear>, my cat, looks up.
<Tiger> the cat looks up.
<Bear's> eyes are green.
A cat with <Bear>. <Bear> on a bed.
Dog is on a bed.
Bears are in a field.
{Substitute a dog for the cat}.
{Substitute dog for cat}.
{Now dress the cat as a dog}.
{Cut out the dog}.
{I want a dog here}.
Half a pizza on a plate.
Inside a barn, a cow sleeps.
Holding a kite, a man walks.
{I'm sorry, I can't identify people}. A man holds a camera.
""".strip().splitlines()


@pytest.mark.parametrize("marked", MARKED)
def test_only_what_a_caption_claims_is_free(marked):
    def within(pattern):
        return covered(marked, [found.span() for found in re.finditer(pattern, marked)])

    found = marks(re.sub("[{}<>]", "", marked))
    assert (found.aside, found.held - found.aside) == (within("{.*?}"), within("<.*?>"))


@pytest.mark.parametrize(
    "markup",
    ["<br/>", "<bear>", "<lora:dog:0.8>", "<|im_end|>", '<img src="a>b.png" alt="A dog.">', "<!-- no dog -->", "&bull;"]
    + ["<box>(1,2),(3,4)</box>", "<|box_start|>(1,2)<|box_end|>", "[0.1, 0.2, 0.5, 0.9]", "[trigger]", "{name}"],
)
def test_markup_is_aside_and_the_words_around_it_are_free(markup):
    found = marks(f"A cat {markup} on a bed")
    assert found.held == found.aside == found.markup == set(range(3, 3 + len(words(markup))))


def test_signs_in_prose_are_no_markup():
    assert not marks("Cats < dogs, but dogs > fish & birds <3 [a red ball]").markup


def test_any_text_is_marked_within_its_own_words():
    rng = random.Random(0)
    parts = [*"no not Dog a with by Photo 's @x x.jpg or İ ß 5 狗 é".split(), *" " * 15, *".,:;?\"'“”()_-/\n\u0301<>&"]
    parts += ["<b>", "&eacute;", "&#39;"]
    for _ in range(1000):
        text = "".join(rng.choices(parts, k=rng.randrange(20)))
        found = marks(text)
        assert found.labels <= found.aside <= found.held <= set(range(1, len(words(text)) + 1)), text


def test_words_about_the_picture_itself_are_unseen():
    x = words("The image shows a picture on a wall in the background, in a cozy atmosphere")
    assert [x[at - 1] for at in sorted(unseen(x))] == ["image", "shows", "background", "cozy", "atmosphere"]


def test_only_a_request_to_describe_is_answered_by_a_caption():
    describing = ["", "<image>\n", "<image>\nDescribe this.", "Write a short caption.", "What is in this image?"]
    other = ["Which animal is not here?", "What is in the bowl?", "<image>\nHow many dogs?", "Write a poem."]
    other += ["Describe what is missing.", "Describe a dog that could live here."]
    assert [prompt for prompt in describing + other if asks_to_describe(prompt)] == describing


def test_json_is_told_from_a_caption_with_brackets():
    data = ['{"animal": "dog"}', '```json\n{\n "a": 1}', '["dog", "cat"]', '  "caption": "a dog",']
    prose = ["[A dog] runs", '"Stop": a sign', "{a dog}"]
    assert [text for text in data + prose if is_json(text)] == data


@pytest.mark.parametrize(
    ("text", "at", "new", "expected"),
    [
        ("A CLOSE UP OF A DOG", 6, "cat", "A CLOSE UP OF A CAT"),
        ("A Close Up Of A Dog", 6, "cat", "A Close Up Of A Cat"),
        ("A TV on a wall", 2, "clock", "A clock on a wall"),
        ("a dog's face", 2, "cat", "a cat's face"),
        ("A DOG’S FACE", 2, "cats", "A CAT’S FACE"),
        ("a dog runs", 2, "cat's", "a cat runs"),
        ("the dogs' bowls", 2, "cat", "the cats' bowls"),
        ("the dogs' bowls", 2, "child", "the children's bowls"),
        ("the men's hats", 2, "boy", "the boys' hats"),
        ("Two dogs", 2, "cat", "Two cats"),
        ("Dogs on a bed", 1, "puppy", "Puppies on a bed"),
        ("some forks", 2, "knife", "some knives"),
        ("two white sheep", 3, "fox", "two white foxes"),
        ("two dogs", 2, "sheep", "two sheep"),
        ("an apple", 2, "umbrellas", "an umbrella"),
        ("the man", 2, "buses", "the bus"),
        ("the building", 2, "benches", "the bench"),
        ("a plate of carrots", 4, "broccoli", "a plate of broccoli"),
        ("on the grass", 3, "rocks", "on the rocks"),
        ("a sports car", 2, "race", "a race car"),
        ("the dog runs", 3, "sitting", "the dog sitting"),
        ("a man holding it", 3, "holds", "a man holds it"),
    ],
)
def test_a_new_word_takes_the_old_ones_capitals_possessive_and_number(text, at, new, expected):
    x = text.lower().replace("’", "'").split()
    assert retype(text, [[Edit(REPLACE, at, agreeing(new, x, at))]]) == expected


def test_a_word_that_is_put_in_takes_its_sentences_capitals_and_an_address_takes_none():
    assert retype("A DOG RUNS", [[Edit(INSERT, 1, "big")]]) == "A BIG DOG RUNS"
    assert retype("Dog on a Couch", [[Edit(INSERT, 3, "red"), Edit(REPLACE, 2, "near")]]) == "Dog near a Red Couch"
    assert retype("See dog.com today", [[Edit(DELETE, 1)]]) == "dog.com today"


def test_a_swap_keeps_its_number_only_where_its_neighbours_stay():
    x = words("two dogs run")
    alone = [[Edit(DELETE, 2)], [Edit(INSERT, 1, "cat")]]
    assert with_forms_kept(x, alone) == [[Edit(DELETE, 2)], [Edit(INSERT, 1, "cats")]]
    together = [[Edit(REPLACE, 1, "a"), Edit(REPLACE, 2, "cat")]]
    assert with_forms_kept(x, together) == together
    unbound = [[Edit(REPLACE, 3, "trees")]]
    assert with_forms_kept(words("grass and hay"), unbound) == unbound


def test_no_word_is_put_into_a_held_phrase_and_later_edits_keep_their_places():
    x = words("a dog with no hat runs")
    trace = [
        [Edit(INSERT, 1, "big"), Edit(INSERT, 4, "red")],
        [Edit(INSERT, 6, "felt"), Edit(REPLACE, 8, "sits")],
        [Edit(REPLACE, 7, "wool"), Edit(INSERT, 9, "down")],
    ]
    for edits in without_intrusions(len(x), trace, {3, 4, 5}):
        x = apply(x, edits)
    assert x == words("a big dog with no hat sits down")
