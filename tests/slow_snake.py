"""The rules and observations in plain Python, sharing no code with the kernels."""

import numpy as np

UP, RIGHT, DOWN, LEFT = (-1, 0), (0, 1), (1, 0), (0, -1)
COMPASS = [UP, RIGHT, DOWN, LEFT]
PLAYING, WALL, BODY, WON, STARVED = range(5)


def plus(cell, step):
    return cell[0] + step[0], cell[1] + step[1]


def minus(a, b):
    return a[0] - b[0], a[1] - b[1]


def zigzag(height, width):
    """A path through every cell."""
    return [(r, c) for r in range(height) for c in (range(width) if r % 2 == 0 else reversed(range(width)))]


class SlowSnake:
    """It has no random stream: after a meal, the test tells it where the food fell."""

    def __init__(self, position, height, width, actions="relative", starvation_steps=None, **options):
        self.body, self.food = list(position["body"]), position["food"]
        self.height, self.width, self.absolute = height, width, actions == "absolute"
        self.limit = starvation_steps or 2 * height * width
        defaults = {"food_reward": 1, "death_reward": -1, "step_reward": 0, "win_reward": 0}
        self.options = defaults | {"starvation_kills": False} | options
        self.score = self.hunger = 0

    @property
    def heading(self):
        return COMPASS.index(minus(self.body[0], self.body[1]))

    def target(self, action):
        if not self.absolute:
            return plus(self.body[0], COMPASS[(self.heading + [-1, 0, 1][action]) % 4])
        cell = plus(self.body[0], COMPASS[action])
        return plus(self.body[0], COMPASS[self.heading]) if cell == self.body[1] else cell

    def crash(self, cell):
        if not (0 <= cell[0] < self.height and 0 <= cell[1] < self.width):
            return WALL
        return BODY if cell in self.body[:-1] else PLAYING

    def mask(self):
        last_chance = self.options["starvation_kills"] and self.hunger == self.limit - 1
        cells = [self.target(action) for action in range(3 + self.absolute)]
        safe = [not self.crash(cell) and (cell == self.food or not last_chance) for cell in cells]
        return safe if any(safe) else [True] * len(safe)

    def step(self, action):
        """Returns the reward, terminated, truncated and the outcome."""
        cell, options = self.target(action), self.options
        reward = options["step_reward"]
        if self.crash(cell):
            return reward + options["death_reward"], True, False, self.crash(cell)
        self.body.insert(0, cell)
        if cell == self.food:
            self.score, self.hunger, self.food = self.score + 1, 0, None
            if len(self.body) == self.height * self.width:
                return reward + options["food_reward"] + options["win_reward"], True, False, WON
            return reward + options["food_reward"], False, False, PLAYING
        self.body.pop()
        self.hunger += 1
        if self.hunger < self.limit:
            return reward, False, False, PLAYING
        if options["starvation_kills"]:
            return reward + options["death_reward"], True, False, STARVED
        return reward, False, True, STARVED

    def plane(self, cells):
        plane = np.zeros((self.height, self.width), np.uint8)
        for cell in filter(None, cells):
            plane[cell] = 1
        return plane

    def board(self):
        exits = {cell: minus(ahead, cell) for ahead, cell in zip(self.body, self.body[1:], strict=False)}
        exits[self.body[0]] = COMPASS[self.heading]
        links = [[cell for cell in self.body if exits[cell] == step] for step in COMPASS]
        return np.stack([self.plane(cells) for cells in (self.body[:1], self.body[-1:], [self.food], *links)])

    def planes(self):
        heading, ones = COMPASS[self.heading], np.ones((self.height, self.width), np.uint8)
        cells = [self.plane(part) for part in (self.body[:1], self.body[1:], [self.food])]
        return np.stack([*cells, ones * (heading in (LEFT, RIGHT)), ones * (heading in (RIGHT, DOWN))])

    def window(self, radius=5):
        span, head = range(-radius, radius + 1), self.body[0]
        blocked = [[self.crash(plus(head, (r, c))) != PLAYING for c in span] for r in span]
        food = np.zeros((len(span), len(span)))
        if self.food:
            food[tuple(np.clip(minus(self.food, head), -radius, radius) + radius)] = 1
        return np.rot90(np.array([blocked, food], np.uint8), self.heading, axes=(1, 2))

    def features(self):
        head, food = self.body[0], self.food or self.body[0]
        danger = [self.crash(plus(head, COMPASS[(self.heading + turn) % 4])) != PLAYING for turn in (-1, 0, 1)]
        towards = [food[0] < head[0], food[1] > head[1], food[0] > head[0], food[1] < head[1]]
        return np.array([*danger, *(self.heading == d for d in range(4)), *towards], np.uint8)
