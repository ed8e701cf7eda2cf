"""Draws deblurring.png from the example in docs/matrices.md."""

import re
from pathlib import Path

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

HERE = Path(__file__).parent
page: dict = {}
text = (HERE.parent / "matrices.md").read_text(encoding="utf-8")
for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
    exec(block, page)

figure = Figure(figsize=(9, 3.5), dpi=100, layout="constrained")
panels = figure.subplots(1, 3)
for panel, name in zip(panels, ("sharp", "blurred", "restored"), strict=True):
    quality = "" if name == "sharp" else f", PSNR {page['psnr'](page[name]):.1f} dB"
    panel.imshow(page[name], cmap="gray", vmin=0, vmax=1)
    panel.set_title(name.capitalize() + quality)
    panel.set_axis_off()
corner = panels[1].inset_axes((0.02, 0.01, 0.25, 0.17), xticks=[], yticks=[])
corner.imshow(page["shake"], cmap="gray_r")

canvas = FigureCanvasAgg(figure)
canvas.draw()
grey = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba()).convert("L")
grey.point(lambda level: level | 3).save(HERE / "deblurring.png", optimize=True)  # 64 levels
