"""Give CopyCat's clips rule-made sentences in another language, and remove their glosses.

The sentences test slt discover: their word order differs from that of the signs, some words have
no sign, and words inflect or stand without spaces. No native speaker has checked them.
"""

import argparse
import random
from collections.abc import Callable
from pathlib import Path

from slt_fairseq.text.table import read_table, write_table

GLOSSES = (
    "ALLIGATOR LION MONKEY SNAKE BED BOX CHAIR FLOWERS WAGON WALL "
    "BLACK WHITE BLUE GREY ORANGE ABOVE BELOW IN"
)
WORDS = {
    "zh": "鳄鱼 狮子 猴子 蛇 床 箱子 椅子 花丛 手推车 墙 黑色 白色 蓝色 灰色 橙色 上面 下面 里面",
    "ja": "ワニ ライオン サル ヘビ ベッド 箱 椅子 花 荷車 壁 黒い 白い 青い 灰色の オレンジ色の "
    "上 下 中",
    "th": "จระเข้ สิงโต ลิง งู เตียง กล่อง เก้าอี้ ดอกไม้ เกวียน กำแพง ดำ ขาว น้ำเงิน เทา ส้ม บน ใต้ ใน",
    "eu": "kaiman lehoi tximino suge ohe kutxa aulki lore gurdi horma "
    "beltz zuri urdin gris laranja gainean azpian barruan",
}
CHINESE_CLASSIFIERS = {"鳄鱼": "条", "蛇": "条", "狮子": "头", "猴子": "只"}


def write_chinese(subject: list[str], relation: str, location: list[str]) -> str:
    classifier = CHINESE_CLASSIFIERS[subject[-1]]
    return f"{'的'.join(location)}{relation}有一{classifier}{'的'.join(subject)}。"


def write_japanese(subject: list[str], relation: str, location: list[str]) -> str:
    return f"{''.join(location)}の{relation}に{''.join(subject)}がいます。"


def write_thai(subject: list[str], relation: str, location: list[str]) -> str:
    return f"มี{'สี'.join(subject[::-1])}อยู่{relation}{'สี'.join(location[::-1])}"


def write_basque(subject: list[str], relation: str, location: list[str]) -> str:
    """The last word of a noun phrase takes the case ending. simplemma has no Basque."""
    genitive = "en" if location[-1] == "lore" else "aren"
    phrase = " ".join(location[::-1]).removesuffix("a") + genitive
    return f"{phrase} {relation} {' '.join(subject[::-1]).removesuffix('a')}a dago"


WRITERS: dict[str, Callable[[list[str], str, list[str]], str]] = {
    "zh": write_chinese,
    "ja": write_japanese,
    "th": write_thai,
    "eu": write_basque,
}


def translate_glosses(glosses: list[str], lang: str) -> str:
    word_by_gloss = dict(zip(GLOSSES.split(), WORDS[lang].split(), strict=True))
    words = [word_by_gloss[gloss] for gloss in glosses]
    index = next(i for i, gloss in enumerate(glosses) if gloss in ("ABOVE", "BELOW", "IN"))
    return WRITERS[lang](words[:index], words[index], words[index + 1 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="CopyCat's corpus table")
    parser.add_argument("output", type=Path)
    parser.add_argument("--lang", choices=WRITERS, help="default: keep the table's text")
    parser.add_argument("--shuffle", type=int, help="seed; shuffles each split's sentences")
    args = parser.parse_args()
    rows = [dict(row.cells) for row in read_table(args.table, ["split", "text", "media"])]
    for row in rows:
        glosses = row.pop("gloss", "").split()
        row["text"] = translate_glosses(glosses, args.lang) if args.lang else row["text"]
        row["media"] = str(args.table.resolve().parent / row["media"])
    for split in ("train", "dev", "test") if args.shuffle is not None else ():
        split_rows = [row for row in rows if row["split"] == split]
        texts = [row["text"] for row in split_rows]
        random.Random(args.shuffle).shuffle(texts)
        for row, text in zip(split_rows, texts, strict=True):
            row["text"] = text
    write_table(args.output, list(rows[0]), [row.values() for row in rows])


if __name__ == "__main__":
    main()
