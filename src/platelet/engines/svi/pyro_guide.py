"""Run a user's Pyro guide on borrowed parameters and modules, and give them back as they were."""

import copy
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoGaussian, AutoGuide, AutoLaplaceApproximation, AutoStructured
from pyro.infer.autoguide.effect import AutoMessenger
from pyro.poutine.messenger import Messenger
from torch import Tensor

from platelet.engines.problem import Problem
from platelet.errors import ModelError, PlateletError
from platelet.tracing.pyro_hooks import inside_handlers, sizing_plates
from platelet.tracing.supports import onto

Message = dict[str, Any]
_AUTOMATIC = (AutoGuide, AutoMessenger)
_READ_THE_LIKELIHOOD = (AutoGaussian, AutoLaplaceApproximation, AutoStructured)


class Guide(Messenger):
    """Calling it gives the guide's latent sites. It must be called inside `borrowing()`."""

    def __init__(self, problem: Problem, guide: Any) -> None:
        super().__init__()
        self._program = problem.program
        binding = problem.program.binding
        arrays = {name: torch.from_numpy(binding.dense(name)) for name in (*binding.arrays, *binding.absent)}
        self._run = binding.guide_call(_instance(problem, guide), arrays)
        self.subsample_size: int | None = None  # that the guide declares for the plate of rows
        self.weights: set[int] = set()  # ids of the parameters that belong to a network's layers
        self._borrowed: dict[int, tuple[Tensor, Tensor]] = {}
        self._sites: dict[str, Message] = {}
        self._rows: Tensor | None = None
        self._replayed: dict[str, Tensor] = {}

    def __call__(self, rows: Tensor | None = None, replayed: dict[str, Tensor] | None = None) -> dict[str, Message]:
        """A guide that subsamples gets these `rows`, or else all. `replayed` fixes the values of some sites."""
        self._sites, self._rows, self._replayed = {}, rows, replayed or {}
        try:
            with self:
                self._run()
        except PlateletError:
            raise
        except Exception as error:
            raise ModelError(f"The guide raised {type(error).__name__}: {error}") from error
        return self._sites

    @contextmanager
    def borrowing(self) -> Iterator[None]:
        with ExitStack() as undo:
            undo.enter_context(pyro.get_param_store().scope())
            undo.enter_context(sizing_plates(self._subsample))
            undo.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(self._borrow_module))
            undo.callback(self._give_back)
            yield

    def _borrow(self, tensor: Tensor) -> None:
        """The tensor goes on with a float64 copy of its numbers."""
        if id(tensor) not in self._borrowed:
            self._borrowed[id(tensor)] = tensor, tensor.data
            tensor.data = tensor.data.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)

    def _borrow_module(self, module: torch.nn.Module, _: Any) -> None:
        for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
            self._borrow(tensor)
            if any(kind.__module__.startswith("torch.nn.") for kind in type(module).__mro__[:-2]):
                self.weights.add(id(tensor))

    def _give_back(self) -> None:
        for tensor, numbers in self._borrowed.values():
            tensor.data = numbers
        self._borrowed.clear()

    def _subsample(self, original: Any, name: str, size: Any = None, subsample_size: Any = None, *others: Any) -> Any:
        """Replaces Pyro's choice of rows, since no handler can change a plate's subsample size."""
        if size is None or subsample_size is None:
            return original(name, size, subsample_size, *others)
        indices, plate = torch.arange(size), self._program.rows
        if plate is not None and name == plate.name and subsample_size < size:
            self.subsample_size = int(subsample_size)
            indices = indices if self._rows is None else self._rows
        return size, len(indices), indices

    def _pyro_param(self, msg: Message) -> None:
        name, initial = (*msg["args"], None)[:2]
        if type(initial) is Tensor and name not in pyro.get_param_store():  # the store would adopt the user's tensor
            msg["args"] = (name, initial.detach().double().clone(), *msg["args"][2:])

    def _pyro_post_param(self, msg: Message) -> None:
        self._borrow(dict(pyro.get_param_store().named_parameters())[msg["name"]])

    def _pyro_sample(self, msg: Message) -> None:
        if msg["name"] in self._replayed:
            msg["value"] = self._replayed[msg["name"]]

    def _pyro_post_sample(self, msg: Message) -> None:
        if not msg["is_observed"] and isinstance(msg["fn"], torch.distributions.Distribution):
            self._sites[msg["name"]] = msg


def _instance(problem: Problem, guide: Any) -> Callable[..., Any]:
    """An automatic guide is built, or copied, around the continuous latents alone."""
    if issubclass(kind := guide if isinstance(guide, type) else type(guide), _READ_THE_LIKELIHOOD):
        raise ModelError(f"{kind.__name__} is not supported. Use guide='fullrank', which captures every correlation.")
    latents = partial(_draw_latents, problem)
    if isinstance(guide, type) and issubclass(guide, _AUTOMATIC):
        return guide(latents)
    if not isinstance(guide, _AUTOMATIC):
        return guide
    # Copying makes Pyro drop each part's links to its model and its master, from the original too.
    links = [
        (part, {name: vars(part)[name] for name in ("_model", "master") if name in vars(part)})
        for part in guide.modules()
    ]
    try:
        twin = copy.deepcopy(guide)
    finally:
        for part, kept in links:
            vars(part).update(kept)
    for part, (original, kept) in zip(twin.modules(), links, strict=True):
        if kept:  # a part's model is the user's, perhaps inside handlers
            part._model = (copy.deepcopy(original.model, {id(inside_handlers(guide.model)): latents}),)
            part.master = None if part is twin else weakref.ref(twin)
    return twin


def _draw_latents(problem: Problem, *_: Any, **__: Any) -> None:
    state = problem.program.at({})
    for site in problem.integrated:
        if site.is_flat:  # a stand-in with the same support, for the guide to start from
            transform = onto(site.support)
            standard = dist.Normal(torch.zeros(transform.inverse_shape(torch.Size(site.shape))), 1.0)
            prior = dist.TransformedDistribution(standard.to_event(transform.domain.event_dim), [transform])
        else:
            prior = state.distribution(site).expand(site.cell_shape)
        with ExitStack() as plates:
            for plate in site.plates:
                plates.enter_context(pyro.plate(plate.name, plate.size, dim=plate.dim))
            depth = max((-plate.dim for plate in site.plates), default=0)
            event_dim = site.event_dim if depth else len(site.shape)
            state.set(site.name, pyro.sample(site.name, prior.to_event(event_dim - prior.event_dim)))
