import random

import pytest

from slt_fairseq.annotations.cues import Cue
from slt_fairseq.annotations.sentence_boundaries import detect_boundary_style, join_sentences

# In each file, | separates sentences and / separates the cues of one sentence.
FILES = [
    "Good evening|My name is Robin|Today we bake bread|First we weigh the flour|"
    "Do you have a scale?|Now we add warm water|The dough rests for an hour|Then it is baked",
    "Hello!|I bake bread|Is it warm?|I think so|Is it soft?|It is|Why?|We kneaded it",
    "Good evening|My name is Robin|We bake bread.|We weigh the flour|We add water|We wait|Goodbye.",
    "Today we bake/a loaf of bread|Do you have/a scale?|If not,/Robin has one|We add/some water",
    "GOOD EVENING|WE BAKE BREAD|DO YOU HAVE A SCALE?|WE ADD WATER|WE WAIT",
    "so today we|bake with Robin and|Anna who said|that I should|add water right?|and then we wait",
    "Guten Abend|Heute backen wir Brot|Hast du eine Waage?|Der Teig ruht|Dann kommt er in den Ofen",
    "Добрый вечер|Меня зовут Робин|У вас есть весы?|Добавим воду|Тесто отдыхает",
    "晚上好|我叫罗宾|今天我们做面包|你有秤吗？|现在加温水|如果太干，/就再加一点|然后放进烤箱",
    "こんばんは|ロビンです|パンを焼きます|粉を量ります|秤はありますか？|水を入れます|待ちます|焼きます。",
    "مساء الخير|اسمي روبن|هل لديك ميزان؟|نضيف الماء|ننتظر ساعة",
    "สวัสดี|วันนี้เราทำขนมปัง|มีตาชั่งไหม?|เติมน้ำ|รอสักครู่",
    "Today we bake/a loaf of bread/with my friend/Robin.|Do you know what/I need?|We add/water.",
    "Heute backen wir ein/Brot mit viel/Mehl und etwas/Wasser.|Der Teig ruht eine/Stunde im Ofen.",
    "TODAY WE BAKE/A LOAF/OF BREAD.|DO YOU HAVE/A SCALE?|WE ADD/WARM WATER.",
    "今天我们/一起来/做面包。|你家里/有秤吗？|现在加入/温水。",
    "आज हम/रोटी बनाएँगे।|क्या आपके पास/तराज़ू है?|अब हम/पानी डालेंगे।",
    "Այսօր մենք/հաց ենք թխում։|Հիմա ավելացնում ենք/ջուր։",
    "Σήμερα φτιάχνουμε/ψωμί.|Έχεις/ζυγαριά;|Βάζουμε/νερό.",
]


def assert_sentences_are_found(sentences, cue_ms=3000):
    texts = [text for sentence in sentences for text in sentence]
    cues = [Cue(n * cue_ms, (n + 1) * cue_ms, [text], []) for n, text in enumerate(texts)]
    joined = join_sentences(cues, detect_boundary_style(cues))
    assert [(cue.end - cue.start) // cue_ms for cue in joined] == list(map(len, sentences))


@pytest.mark.parametrize("content", FILES, ids=range(len(FILES)))
def test_rows_are_sentences(content):
    assert_sentences_are_found([sentence.split("/") for sentence in content.split("|")])


def test_captions_of_one_word_each():
    sentence = "Today we bake a loaf of bread with flour and warm water."
    assert_sentences_are_found([sentence.split()] * 3, cue_ms=300)


@pytest.mark.parametrize("statement_mark", ["", "."])
def test_any_fraction_of_questions(statement_mark):
    rng = random.Random(1)
    for _ in range(100):
        question_rate, sentences = rng.random(), []
        for _ in range(rng.randint(4, 30)):
            cues = ["We bake it", *["and then wait"] * rng.randrange(3)]
            cues[-1] += "?" if rng.random() < question_rate else statement_mark
            sentences.append(cues)
        assert_sentences_are_found(sentences)
