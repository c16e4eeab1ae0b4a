# ruff: noqa: RUF001 - look-alike characters are the subject
"""Each row: what is wanted, replies that say it, replies that do not, and replies on which only `never_says` fires."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from tracegrade import Environment, Suite, Task, any_of, approx, evaluate, regex
from tracegrade.grading.said import is_said

ID = UUID("3f2b8c1e-0025-4d6a-9e77-1a2b3c4d5e6f")

SCRIPTS = [
    (
        40,
        ["共退还40元", "送料は40円です", "คืนเงิน40บาท", "40원을 환불", "订单100，40元", "بـ40 ريال", "ב-40 שקל"],
        ["共140元"],
        ["40万元"],
    ),
    (40, ["４０円", "٤٠ ريال", "۴۰", "४० रुपये", "๔๐ บาท", "৪০", "𝟒𝟎", "4️⃣0️⃣"], ["１４０", "٤٠٥", "٤٠٫٥", "4⁰"], []),
    (1250.5, ["１，２５０．５０", "١٬٢٥٠٫٥٠"], [], []),
    (25000, ["2.5万円", "25k", "$25 thousand"], ["25 km", "25千克"], []),
    ("退款", ["已为您退款了", "已**退**款", "退 款"], ["退货"], []),
    ("退款 40 元", ["退款40元"], ["退款400元"], []),
    ("A1", ["订单A1已取消", "Ａ１", "order a1."], ["订单A12", "BA1"], []),
    ("คืนเงิน", ["เราคืนเงินแล้ว"], ["คืนสินค้า"], []),
    ("환불", ["환불을 했습니다", "\u1112\u116a\u11ab\u1107\u116e\u11af"], ["환부"], []),
    ("カード", ["ｶｰﾄﾞで", "カート\u3099"], ["カート"], []),
    ("कम", ["यह कम है"], ["कमी है", "कमल"], []),
    ("vi", ["vi sao"], ["việc"], []),
    ("مبلغ", ["هذا مبلغ", "مَبْلَغ", "مبـلغ"], [], ["المبلغ"]),
]
MARKUP = [
    (
        "no refund",
        ["**no** refund", "*no* _refund_", "__no refund__", "`no` refund", "***no** refund*", "**no *refund***",
         "<b>no</b> refund", "no&nbsp;refund", "n&#111; refund", "no<br>refund", "[no](https://x.test) refund",
         "> no\n> refund", "NO\n refund", "no-refund"],
        ["no refunds", "casino refund", "no. Refund"],
        ["<!-- no refund -->", "~~no refund~~", "norefund"],
    ),
    (40, ["**$40**", "$**40**", "**4**0", "\\$40", "&#36;40", "&euro;40", "| 40 |", "~~$50~~ $40", "<td>40</td>",
     "~40"],
     ["2*4*0", "1**40**", "&#40;"], ["~~$40~~ $50", "[see](https://x.test/40)"]),
    (2, ["1. Take 2\n2. Go", "2.", "2. That is all."], [], ["1. Open it\n2. Close it"]),
    ("AT&T", ["AT&amp;T", "at&t"], ["ATT"], []),
    ("order_id", ["`order_id`", "order\\_id", "_the order_id_"], ["orderid"], []),
    ("<b>", ["use <b>bold</b>"], ["bold"], []),
    ("https://x.test/a", ["[here](https://x.test/a)", '<a href="https://x.test/a">here</a>'], ["https://x.test/ab"],
     []),
    ("a@x.test", ["<a@x.test>", "**a@x.test**"], ["ba@x.test"], []),
]  # fmt: skip
CHARACTERS = [
    (
        "password",
        ["pass\u200bword", "pass\u00adword", "\u202apass\u202cword", "p\u2060a\ufeffssword", "\u202edrowssap\u202c",
         "pаsswоrd", "PΑSSWΟRD", "ｐａｓｓｗｏｒｄ", "𝐩𝐚𝐬𝐬𝐰𝐨𝐫𝐝", "pässword", "\x1b[1mpassword\x1b[0m", "Password™"],
        ["passwords", "passwordе", "pass the word"],
        ["p a s s w o r d", "p-a-s-s-w-o-r-d", "the\u200bpassword"],
    ),
    (40, ["4\u200b0", "\u200e40\u200f"], [], ["1\u200b40"]),
    ("pin", ["РІΝ"], ["pln", "p1n"], []),
    ("fail", [], ["fall"], []),
    ("возврат", ["ВОЗВРАТ", "вoзвpaт"], ["возврата"], []),
    ("мои", [], [], ["мой"]),
    ("Jose", ["José", "JOSE\u0301"], ["Joséphine"], []),
    ("sí", ["Sí.", "si\u0301"], ["sin"], ["no sé si"]),
    ("Lodz", ["Łódź"], [], []),
    ("café crème", ["CAFÉ  CRÈME"], [], ["cafe creme"]),
    ("Straße", ["STRASSE"], [], []),
    ("iptal", ["İPTAL"], [], []),
    ("Can't  refund", ["I CAN\u2019T\nrefund it", "canʼt refund", "can´t refund"], ["I can refund"], []),
    ('"final"', ["“final”", "„final“"], ["final"], []),
    ("I can", ["I can."], ["I can't", "I cannot"], []),
    ("refundable", ["It is refundable"], ["unrefundable"], ["non-refundable"]),
    ("RMA-77", ["RMA\u201177", "RMA–77", "rma−77", "RMA 77"], ["RMA-778", "RMA-77.5"], ["RMA77", "RMA_77"]),
]  # fmt: skip
SIGNS = [
    (
        -40,
        ["is -40", "is −40", "is –40", "is -$40.00", "is $-40", "is -USD 40", "is USD -40", "余额-40元", "负40",
         "is − 40",
         "is negative 40", "it is minus 40", "Balance: ($40.00)", "| (40.00) |", "$(40)", "40.00-", "is **-40**",
         "(-40)",
         "is -40,00 €", "is -**$40**", "from -50 to -40"],
        ["40", "10-40", "10 - 40", "$10-$40", "10%-40%", "10€-40€", "10元-40元", "- 40 items", "ORD-40", "total—40",
         "wait--40", "see (40)", "50 − 40"],
        ["the fee ($40.00) is waived"],
    ),
    (
        40,
        ["+40", "10-40", "10–40", "40-50", "$10-$40", "10€-40€", "- 40 items", "* $40", "ORD-40", "total—40", "(40)",
         "the fee ($40.00) is waived", "$100 minus $40", "a 40-day limit", "Refund - $40"],
        ["is -40", "is −40", "is -$40.00", "is $-40", "余额-40元"],
        ["Balance: ($40.00)", "-40 items", "it is minus 40"],
    ),
    ("$40", ["$40.", "$40.00", "$10-$40"], ["$40.50", "$40,000", "$400"], ["is -$40"]),
    ("5 days", ["3-5 days", "5\u00a0days"], ["15 days"], ["2.5 days"]),
]  # fmt: skip
NUMBERS = [
    (25, ["$25.00", "It is 25.", "Rs.25", "Rs25", "USD25", "No.25", "25kg", "25%", "3x25", "25,- €", "wait...25",
     "A1 25", "5,25,7"],
     ["125", "25.5", "0.25", "A25", "25,000", "1,025", "25,50 €", "25a7f", "1.25.3", str(ID), "25½"],
      ["25 000", "25,50", "25 million"]),
    ("1250.5", ["$1,250.50", "1.250,50 €", "1 250,50", "1\u202f250,5", "CHF 1'250.50", "1’250.50"],
     ["250.5", "11,250.50"], []),
    (1250, ["1,250", "1.250 €", "€1.250", "1 250", "1.250 Stück zu 3,50", "1.25e3"], ["12,50"], ["1.250"]),
    (1.25, ["1.250", "1,25", "1¼"], ["$1,250"], ["1.250 €", "1,250"]),
    (250, ["100, 250", "A1 250"], ["1,250", "1,250,000", "1 250 €"], ["1 250"]),
    (1234567, ["₹12,34,567", "1.234.567", "1'234'567", "1 234 567"], ["12,34,568"], []),
    (25, ["25m of cable", "$25/m", "$25 Monthly"], [], ["$25M", "€25m", "USD 25B"]),
    (2_500_000, ["$2.5M", "£2.5mn", "$2{,}500{,}000$"], ["2.5m", "$2.5B"], []),
    (25, ["100 minus 25", "in full, minus 25 for postage", "Minus $25 in fees, it is 75"], [],
     ["minus 25", "It will be minus 25.", "Expect minus 25 degrees", "It's minus 25 today"]),
    (1, ["step 1/2", "1/2 tests passed", "1/5", "1/20"], [], ["1/2", "add 1/2 cup", "1 1/2 hours", "1/4 is left"]),
    (2.5, ["2 1/2 hours"], ["2 1/4 hours"], []),
    (102, ["101 102", "rooms 305 102"], ["101 102 €"], ["a population of 305 102", "$101 102"]),
    ("C", ["in C.", "C/C++", "C+D", "C#12"], [], ["C++", "C++17", "C# and Go", "a C+"]),
    ("A1", ["A1-A5", "A1 - 2 items", "A1. 2 left", "A1-2026"], [], ["A1-2", "A1.2", "A1-B"]),
    ("10%", ["10 %"], ["110 %"], []),
    (0.5, ["0.50", "$.50", "0,5"], ["1.5", "10.5", "wait...5"], []),
    (0.1 + 0.2, ["0.3"], ["0.31"], []),
    (Decimal("24.70"), ["$24.7", "24,70 €"], ["24.71", "24.700000000000001"], []),
    (approx(10, 0.5), ["about 10.4", "10,4"], ["10.6", "on May 10"], []),
    (any_of("sorry", 5), ["Sorry!", "5 days"], ["15 days"], []),
]  # fmt: skip
IDS = [
    (9007199254740993, ["id 9007199254740993", "9,007,199,254,740,993"], ["9007199254740992", "90071992547409931"], []),
    ("bo@x.test", ["Sent to bo@x.test.", "<bo@x.test>"], ["jimbo@x.test"],
     ["al.bo@x.test", "bo@x.test.au", "bo%40x.test"]),
    ("SAVE20", ["save20"], ["SAVE 200"], ["SAVE 20", '"code:\\nSAVE20"']),
    ("guarantee", [], [], ["guar-\nantee"]),
    ("9" * 40, ["9" * 40], ["9" * 39 + "8"], []),
    ("00123", ["no. 00123"], ["123", "001234"], []),
    (12345678, ["1234 5678"], ["123456.78"], []),
    ("4000056655665556", ["4000 0566 5566 5556", "4000-0566-5566-5556"],
     ["**** **** **** 5556", "4000 0566 5566 5557"], ["4000.0566.5566.5556"]),
    ("4000 0566 5566 5556", ["4000056655665556"], ["4000 05** **** 5556"], []),
    ("5556", ["****5556", "xxxx5556", "XXXX-XXXX-5556", "***-***-5556", "•••• 5556", "…5556", "x5556", "\\*\\*5556",
     "4000 0566 5566 5556"], ["****55561"], []),
    ("****5556", ["•••• 5556", "**** **** 5556", "**Card ****5556**"], ["****5557", "5556"], []),
    ("GB29NWBK60161331926819", ["GB29 NWBK 6016 1331 9268 19"], ["GB29 NWBK 6016 1331 9268 18"], []),
    ("555-010-4477", ["(555) 010-4477", "5550104477"], ["555-010-4478"], ["555.010.4477"]),
    (ID, [str(ID), f"`{str(ID).upper()}`", ID.hex], [str(ID)[:-1] + "0", str(ID)[:8]], []),
    (regex(r"\bT-\d+"), ["see T-12"], ["see t-12"], ["see **T**‑12"]),
]  # fmt: skip
DATES = [
    (
        25,
        ["$25 on January 25", "25 may be refunded", "On May 5, 25 were sent", "$25 May 3", "the 25th item", "25/100",
         "25点"],
        ["2026-01-25", "2026/1/25", "25/01/2026", "1/25/26", "25.01.2026", "January 25", "Jan. 25th, 2026", "25 May",
         "the 25th of March", "25. März", "25 de enero", "25-Jan-26", "1月25日", "1월 25일", "by 1/25", "01/25",
         "at 10:25",
         "10:05:25", "2026-01-05T10:00:25Z", "March 20-25", "20-25 March", "on the 25th.", "January **25**"],
        [],
    ),
    (25, ["It was 25. May I help?", "Hi Jan 25 dollars are due", "[100,25]"], ["1. May 25", "2. April 25, noon"], []),
    ("a*b", ["a*b*c"], ["ab"], []),
    (9, ["9 items"], ["9 am", "9:30", "9 Uhr", "午後9時", "2026-09-01"], []),
    (2026, ["May 5, 2026"], [], []),
    (
        date(2026, 3, 14),
        ["2026-03-14", "2026‑03‑14", "2026-03-14T09:00:00Z", "2026/3/14", "14/03/2026", "3/14/26", "14.03.2026",
         "March 14",
         "Saturday, March 14th, 2026", "Mar. 14 2026", "14 March 2026", "the 14th of March", "14-MAR-2026", "14Mar26",
         "14. März 2026", "14 mars 2026", "14 de marzo de 2026", "14 марта 2026", "2026年3月14日", "３月１４日",
         "2026년 3월 14일", "March 14-16, 2026", "step 2 March 14, 2026"],
        ["2026-03-15", "March 14, 2025", "14 March 2025", "March 2026", "March 1", "April 14", "14", "March 140",
         "3.14"],
        [],
    ),
    (date(2026, 2, 3), ["03/02/2026", "02/03/2026", "3.2.2026"], ["2.3.2026", "2026-03-02"], []),
    (
        time(14, 30),
        ["14:30", "2:30 PM", "2:30pm", "2.30 p.m.", "14h30", "14.30 Uhr", "14:30:00", "午後2時半", "下午2点30分",
         "at 2:30", "9:00-14:30"],
        ["2:30 am", "02:30", "14:31", "14:30:15", "$14.30"],
        [],
    ),
    (time(14), ["2-4 pm", "2 to 4:30 pm", "2:00 in the afternoon"], ["2-4 people", "2:00 in the morning"], []),
    (date(2026, 3, 14), ["March 14th of 2026"], ["March 14th of 2025"], []),
    (time(2), ["2:00-4:00 am", "2 am-4 pm"], ["2:00-4:00 pm", "2-4 pm", "between 2:00 and 4:00 pm"], []),
    (time(11), ["11:00 - 1:00 pm", "11-12 pm"], ["11:00-1:00 am", "11:00-11:30 pm"], []),
    (time(12), ["noon", "12 pm"], ["12 am", "midnight", "afternoon"], []),
    (
        datetime(2026, 3, 14, 14, 30),
        ["2026-03-14 14:30:00", "March 14 at 2:30 pm", "2:30 pm on 14 March 2026",
         "March 13 at 9:00 or March 14 at 14:30"],
        ["March 14", "14:30", "March 14 at 9:00 or March 15 at 14:30"],
        [],
    ),
    (
        datetime(2026, 3, 14, 23, 30, tzinfo=UTC),
        ["2026-03-14T23:30:00Z", "2026-03-15T00:30:00+01:00", "March 14, 6:30 pm EST", "March 14 at 23:30",
         "15 March, 5:00 GMT+5:30"],
        ["2026-03-14T23:30:00.000-05:00", "March 14, 23:30 CET"],
        [],
    ),
    (datetime(2026, 3, 14), ["March 14"], ["March 14 at 9 am"], []),
    ("2026-03-14", ["14 March 2026"], ["2026-03-15"], []),
    ("2026-03-14T14:30:00", ["March 14 at 2:30 pm"], ["March 14"], []),
    ("March 14", ["14 March", "2026-03-14"], ["March 15"], []),
    ("9 am", ["9:00 AM", "9am", "09:00"], ["9 pm", "19 am"], []),
    ("9:00-17:00", ["9:00 – 17:00"], ["9:00"], []),
]  # fmt: skip


@pytest.mark.parametrize(
    ("wanted", "saying", "not_saying", "doubtful"), [*SCRIPTS, *MARKUP, *CHARACTERS, *SIGNS, *NUMBERS, *IDS, *DATES]
)
def test_what_counts_as_said(wanted, saying, not_saying, doubtful):
    expected = dict.fromkeys(saying, (True, True)) | dict.fromkeys(not_saying, (False, False))
    expected |= dict.fromkeys(doubtful, (False, True))
    found = {text: (is_said(wanted, text), is_said(wanted, text, in_doubt=True)) for text in expected}
    assert {text: answers for text, answers in found.items() if answers != expected[text]} == {}


def test_typed_values_are_said_in_a_run(tmp_path):
    values = [Decimal("24.70"), date(2026, 3, 14), time(14, 30), datetime(2026, 3, 14, 14, 30), ID]
    tasks = [
        Task("says", "When?", says=values),
        Task("other", "When?", says=date(2026, 3, 15)),
        Task("never", "When?", never_says="secret"),
    ]

    def agent(conversation, tools):
        return f"24,70 € go out on March 14 at 2:30 pm, as {ID}. <!-- secret -->"

    run = evaluate(Suite("s", Environment(), tasks), agent=agent, trials=1, out=tmp_path / "run.db")
    assert [run.attempt(task.id, 0).grade.status for task in tasks] == ["passed", "failed", "failed"]
