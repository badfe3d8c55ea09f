"""The part of a loading script that makes a Gymnasium env of one agent of a PettingZoo env."""

_SHARED = '''


def split(observation, info):
    """Returns an observation or its space without the mask, and the mask if there is one."""
    keys = list(observation) if hasattr(observation, "keys") else []
    if "action_mask" not in keys or len(keys) == 1:
        return observation, (info or {}).get("action_mask")
    rest = {key: observation[key] for key in keys if key != "action_mask"}
    seen = rest["observation"] if list(rest) == ["observation"] else rest
    return seen, observation["action_mask"]


class OneAgent(gym.Env):
    """The game as one agent sees it. The others act at random."""

    def __init__(self, game, name):
        self.game, self.agent = game, next(a for a in game.possible_agents if str(a) == name)
        self.spaces = {agent: game.action_space(agent) for agent in game.possible_agents}
        self.action_space = self.spaces[self.agent]
        seen = split(game.observation_space(self.agent), None)[0]
        self.observation_space = gym.spaces.Dict([*seen.items()]) if type(seen) is dict else seen

    def reset(self, seed=None, options=None):
        for index, space in enumerate(self.spaces.values() if seed is not None else ()):
            space.seed(seed + index)
        # The agent may have no turn in some episodes.
        for attempt in range(100):
            self.turns = self.play(None if attempt else seed)
            observation, _, is_over, info = next(self.turns, (None, 0, True, None))
            if not is_over:
                self.observation, self.mask = split(observation, info)
                return self.observation, {}
        raise RuntimeError(f"{self.agent} never gets a turn.")

    def step(self, action):
        observation, reward, is_over, info = self.turns.send(action)
        if not is_over:
            self.observation, self.mask = split(observation, info)
        return self.observation, float(reward), bool(is_over), False, {}

    def action_masks(self):
        sizes = getattr(self.action_space, "nvec", None)
        count = self.action_space.n if sizes is None else sizes.sum()
        return np.ones(count, bool) if self.mask is None else np.hstack(self.mask).astype(bool)

    def random_action(self, agent, observation, info):
        space, mask = self.spaces[agent], split(observation, info)[1]
        if mask is not None and isinstance(space, gym.spaces.Discrete):
            return space.sample(np.int8(mask))
        return space.sample(mask if type(mask) is tuple else None)

    def play(self, seed):
        """Yields what the agent is told at each of its turns, and is sent its action."""
        game, own = self.game, self.agent
'''
_PARALLEL = """\
        (seen, infos), rewards, ended = game.reset(seed=seed), {}, set()
        has_joined = False
        while game.agents or has_joined:
            actions = {a: self.random_action(a, seen[a], infos.get(a)) for a in game.agents}
            if has_joined := has_joined or own in actions:
                is_over = own in ended or own not in actions
                actions[own] = yield seen.get(own), rewards.get(own, 0), is_over, infos.get(own)
            seen, rewards, *endings, infos = game.step(actions)
            ended = {agent for flags in endings for agent in flags if flags[agent]}"""
_TURN_BASED = """\
        game.reset(seed=seed)
        for agent in game.agent_iter():
            observation, reward, *endings, info = game.last()
            if agent == own:
                game.step((yield observation, reward, any(endings), info))
            else:
                game.step(None if any(endings) else self.random_action(agent, observation, info))
        yield None, 0, True, None"""


def one_agent_class(*, is_parallel: bool) -> str:
    """Returns the source of the class `OneAgent`. It needs `gym` and `np`."""
    return _SHARED + (_PARALLEL if is_parallel else _TURN_BASED)
