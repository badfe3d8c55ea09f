"""Envs that trade on a table of prices."""

from enum import IntEnum

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces


def make_candles(days=2000, seed=0):
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(np.cumsum(rng.normal(0, 0.01, days)))
    df = pd.DataFrame(
        {
            "Date": pd.date_range("2015-01-01", periods=days),
            "Open": close * (1 + rng.normal(0, 0.002, days)),
            "High": close * 1.01,
            "Low": close * 0.99,
            "Close": close,
            "Volume": rng.integers(1_000, 100_000, days),
        }
    )
    df["Return"] = df["Close"].pct_change()
    df["SMA"] = df["Close"].rolling(10).mean()
    return df.dropna().reset_index(drop=True)


class Order(IntEnum):
    HOLD = 0
    BUY = 1
    SELL = 2


class TradingEnv(gym.Env):
    def __init__(self, df=None, window_size=10, initial_balance=10_000, fee=0.001):
        self.df = make_candles() if df is None else df
        self.window_size = window_size
        self.initial_balance = initial_balance
        self.fee = fee
        self.action_space = spaces.Discrete(3)
        self.observation_space = spaces.Box(-np.inf, np.inf, (window_size + 4,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.current_step = int(self.np_random.integers(self.window_size, len(self.df) - 300))
        self.last_step = self.current_step + 250
        self.balance = self.initial_balance
        self.net_worth = self.max_net_worth = self.initial_balance
        self.shares_held = 0
        self.trades = []
        self.net_worths = [self.initial_balance]
        return self._next_observation(), {}

    def _next_observation(self):
        start = self.current_step - self.window_size
        window = self.df["Return"].iloc[start : self.current_step].values
        row = self.df.iloc[self.current_step]
        extras = [
            row["Close"] / row["SMA"] - 1,
            row["Volume"] / 100_000,
            self.balance / self.initial_balance,
            self.shares_held * row["Close"] / self.initial_balance,
        ]
        return np.concatenate([window * 100, extras]).astype(np.float32)

    def _take_action(self, action, price):
        if action == Order.BUY and self.balance > price:
            shares = int(self.balance * 0.5 // price)
            self.balance -= shares * price * (1 + self.fee)
            self.shares_held += shares
            self.trades.append({"step": self.current_step, "type": "buy", "price": price})
        elif action == Order.SELL and self.shares_held > 0:
            self.balance += self.shares_held * price * (1 - self.fee)
            self.shares_held = 0
            self.trades.append({"step": self.current_step, "type": "sell", "price": price})

    def step(self, action):
        self._take_action(action, self.df.loc[self.current_step, "Close"])
        self.current_step += 1

        previous = self.net_worth
        self.net_worth = self.balance + self.shares_held * self.df.loc[self.current_step, "Close"]
        self.max_net_worth = max(self.max_net_worth, self.net_worth)
        self.net_worths.append(self.net_worth)
        drawdown = 1 - self.net_worth / self.max_net_worth

        reward = 100 * np.log(self.net_worth / previous) - 0.01 * drawdown
        terminated = bool(self.net_worth < 0.5 * self.initial_balance)
        truncated = self.current_step >= self.last_step
        info = {"net_worth": self.net_worth, "drawdown": drawdown, "trades": len(self.trades)}
        return self._next_observation(), float(reward), terminated, truncated, info


class PortfolioEnv(gym.Env):
    def __init__(self, n_assets=5, lookback=20, cost=0.0005):
        prices = pd.DataFrame({f"S{i}": make_candles(seed=i)["Close"] for i in range(n_assets)})
        prices.index = pd.bdate_range("2015-01-01", periods=len(prices))
        self.returns = prices.pct_change().dropna()
        self.n_assets, self.lookback, self.cost = n_assets, lookback, cost
        self.action_space = spaces.Box(-1, 1, (n_assets,), np.float32)
        self.observation_space = spaces.Box(-np.inf, np.inf, (3 * n_assets,), np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.start = self.lookback + self.np_random.integers(1500)
        self.weights = np.ones(self.n_assets) / self.n_assets
        self.value = 1.0
        self.history = {"value": [], "return": [], "weights": []}
        return self._get_obs(), {}

    def _get_obs(self):
        window = self.returns.iloc[self.t - self.lookback : self.t].values
        features = (100 * window.mean(axis=0), 100 * window.std(axis=0), self.weights)
        return np.hstack(features).astype(np.float32)

    def step(self, action):
        exp = np.exp(action - np.max(action))
        weights = exp / exp.sum()
        turnover = np.abs(weights - self.weights).sum()
        asset_returns = self.returns.iloc[self.t].values
        portfolio_return = np.dot(weights, asset_returns) - self.cost * turnover
        self.value *= 1 + portfolio_return
        self.weights = weights * (1 + asset_returns)
        self.weights /= self.weights.sum()
        self.t += 1

        self.history["value"].append(self.value)
        self.history["return"].append(portfolio_return)
        self.history["weights"].append(weights.copy())
        reward = 100 * portfolio_return
        if len(self.history["return"]) >= 10:
            reward -= 10 * np.std(self.history["return"][-10:])

        truncated = bool(self.t - self.start >= 252)
        info = {"value": self.value, "turnover": turnover, "date": self.returns.index[self.t]}
        return self._get_obs(), reward, False, truncated, info
