"""A dozen envs in the styles that users write, with their habits left in, for the env compiler."""

from styled_envs.energy import BatteryEnv, MicrogridEnv
from styled_envs.markets import PortfolioEnv, TradingEnv
from styled_envs.operations import InventoryEnv, JobShopEnv, QueueEnv, SupplyChainEnv
from styled_envs.robots import ArmEnv, DroneEnv, GridWorldEnv, RoverEnv

ENVS = (
    TradingEnv,
    PortfolioEnv,
    BatteryEnv,
    MicrogridEnv,
    InventoryEnv,
    SupplyChainEnv,
    QueueEnv,
    JobShopEnv,
    ArmEnv,
    DroneEnv,
    RoverEnv,
    GridWorldEnv,
)
