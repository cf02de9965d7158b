"""The page's style sheet."""

STYLE = """
html { -webkit-text-size-adjust: 100% }
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; overflow-wrap: break-word }
body { max-width: 76rem; margin: 1.2rem auto 4rem; padding: 0 1rem }
h1 { font-size: 1.6rem; line-height: 1.2; margin: 0 }
h2 { font-size: 1.2rem; margin: 2.2rem 0 0.5rem; border-bottom: 1px solid #ddd }
p { max-width: 52rem; margin: 0.5rem 0 }
.note, small { color: #555 } .note { font-size: 0.9rem }
.answer { font-size: 1.1rem; background: #eef5fa; border-left: 4px solid #0072b2; padding: 0.6rem 0.9rem }
summary { cursor: pointer; padding: 0.5rem 0; color: #005a8d }
pre { overflow-x: auto; background: #f5f5f5; padding: 0.7rem }

.scrolls { overflow: auto; max-height: 90vh; width: fit-content; max-width: 100%; margin: 0.5rem 0 }
.scrolls.whole { max-height: none }
table { border-spacing: 0; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0.6rem; text-align: right; border-bottom: 1px solid #e5e5e5 }
td { white-space: nowrap }
th { position: sticky; background: #fff; white-space: pre-wrap }
thead th { top: 0; z-index: 1; vertical-align: bottom; font-size: 0.85rem; line-height: 1.25; border-color: #999 }
th:first-child { left: 0; text-align: left; padding-left: 0; max-width: min(16rem, 36vw) }
thead th:first-child { z-index: 2 }
tbody th { font-weight: normal; line-height: 1.25 }
.words td, .words th { text-align: left }
.words td { white-space: normal; min-width: 5rem; max-width: 26rem }
td small { display: block; font-size: 0.72rem; line-height: 1.2 }
.grid table { width: max-content }
.grid td, .grid thead th + th { text-align: center; padding: 0.2rem 0.35rem; font-size: 0.85rem }
.grid td { line-height: 1.2 } .grid small { color: inherit } .grid thead th + th { max-width: 8rem }
.crowded thead th + th span { writing-mode: vertical-rl; rotate: 180deg; max-height: 7.5rem; text-align: left }
.grid .unsure { color: #666 } .grid .clear { font-weight: bold }

.ranking table { width: min(53.8rem, 100vw - 2rem) }
.ranking :is(th, td):nth-child(3) { width: 45%; text-align: left }
.ranking td:nth-child(3) > div { display: flex; gap: 0 1rem; align-items: center; justify-content: space-between }
.ranking th div { display: flex } .ranking b { flex: none; width: 1.6em; font-weight: normal; color: #555 }
.range { position: relative; height: 0.9rem; flex: 0 0 13rem; margin: 0 0.35rem }
.range i { position: absolute; top: 0.3rem; height: 0.3rem; background: #8fbfdc }
.range i.value { top: 0.1rem; width: 0.7rem; height: 0.7rem; margin-left: -0.35rem; border-radius: 50% }
.range i.value { background: #005a8d }

figure { margin: 0.8rem 0 } figcaption { font-size: 0.9rem; font-weight: 600 }
svg { display: block } svg text { font-family: inherit !important; white-space: pre }
.panels { display: grid; gap: 0 1.5rem; grid-template-columns: repeat(auto-fill, minmax(min(100%, 26rem), 1fr)) }
.panels.small { gap: 0 0.4rem; grid-template-columns: repeat(auto-fill, minmax(min(45%, 13rem), 1fr)) }
.panels figure { display: flex; flex-direction: column; justify-content: end; min-width: 0 }
.panels.small figure { margin: 0.3rem 0 } .panels.small figcaption { font-size: 0.8rem }
.panels svg { width: 100%; height: auto }
.key { position: sticky; top: 0; z-index: 3; display: flex; flex-wrap: wrap; gap: 0 1rem; padding: 0.3rem 0 }
.key { background: #fff; border-bottom: 1px solid #ddd; max-height: 28vh; overflow-y: auto }
.key label { display: flex; align-items: center; gap: 0.25rem; min-height: 1.6rem; cursor: pointer }
.key svg { flex: none } .key input { margin: 0; accent-color: #555 }
.key:has(#show-bands:not(:checked)) ~ * .band { display: none }

@media (width > 40rem) { .scrolls svg + svg { display: none } }
@media (width > 58rem) { .panels:not(.small) text { font-size: 7px !important } }
@media (width <= 40rem) {
  body { font-size: 14px } .answer { font-size: 1rem }
  table { font-size: 0.8rem } thead th { font-size: 0.72rem } th, td { padding: 0.2rem 0.3rem }
  .ranking td:nth-child(3) > div { display: block; font-size: 0.72rem } .words td { min-width: 0 }
  .range i.value { scale: 0.7 } .fits small { white-space: normal }
  .scrolls svg { zoom: 0.8 } .scrolls svg:not(:last-child) { display: none }
  .key { font-size: 0.75rem; gap: 0 0.6rem } .key svg { width: 1.4rem }
}
"""


def faded(box: str, index: int) -> str:
    """While the box is not ticked, that algorithm's lines are grey and bare, in the plots below the key."""
    # With body:has(), Chromium takes minutes to follow a change of the window's size.
    unticked = f".key:has(#{box}:not(:checked)) ~ *"
    return (
        f"{unticked} .line-{index} path {{ stroke: #777 !important; stroke-width: 0.6px !important; opacity: 0.35 }}\n"
        f"{unticked} :is(.line-{index} use, .band-{index}) {{ display: none }}\n"
    )
