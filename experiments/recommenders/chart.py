"""A chart of accuracy against time, as SVG."""

import math

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 290, 56, 700, 48, 246
OURS, THEIRS, _INK, _GRID = "#1769aa", "#b45309", "#333", "#e4e4e4"


class Chart:
    """Axes that take in these (seconds, figure) points. Time is logarithmic."""

    def __init__(self, points: list[tuple[float, float]], caption: str) -> None:
        times, figures = zip(*points, strict=True)
        self.first, self.last = math.log10(min(times)) - 0.2, math.log10(max(times)) + 0.2
        self.low, self.high = math.floor(min(figures) * 20), math.ceil(max(figures) * 20 + 0.3)
        self.parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>']
        for figure in (step / 20 for step in range(self.low, self.high + 1)):
            self.parts.append(f'<path d="M{_LEFT} {self.y(figure):.0f}H{_RIGHT}" stroke="{_GRID}"/>')
            self.text(_LEFT - 8, self.y(figure) + 4, f"{figure:.2f}", "end")
        for seconds in (digit * 10.0**power for power in range(-2, 5) for digit in (1, 3)):
            if self.first <= math.log10(seconds) <= self.last:
                self.text(self.x(seconds), _BOTTOM + 18, f"{seconds:,g}")
        self.text((_LEFT + _RIGHT) / 2, _BOTTOM + 36, caption)

    def x(self, seconds: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log10(seconds) - self.first) / (self.last - self.first)

    def y(self, figure: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (figure * 20 - self.low) / (self.high - self.low)

    def text(
        self, x: float, y: float, words: str, anchor: str = "middle", colour: str = _INK, weight: str = "normal"
    ) -> None:
        place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
        self.parts.append(f'<text {place} fill="{colour}" font-weight="{weight}">{words}</text>')

    def svg(self, title: str) -> str:
        self.text(16, 26, title, "start", weight="bold")
        opening = (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" role="img"'
        )
        return "\n".join(
            [f'{opening} font-family="sans-serif" font-size="13"><title>{title}</title>', *self.parts, "</svg>\n"]
        )
