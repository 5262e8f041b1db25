"""Rank sentences by meaning with all-MiniLM-L6-v2, imported once for every batch size and length.

Needs `pip install ".[torch]" transformers`, and downloads 90 MB from huggingface.co.
"""

import time
import timeit

import torch
from transformers import AutoModel, AutoTokenizer

import topi.frontend

NAME = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "How do I make a loop run faster?"
ANSWERS = [
    "Simmer the lentils for twenty minutes.",
    "Tile and vectorize the iterations to speed up the code.",
    "The night train leaves from platform two.",
]


class Embedder(torch.nn.Module):
    """The mean of a sentence's token vectors, scaled to length 1."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((tokens * mask[..., None]).sum(1))


def encode(sentences: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
    encoded = tokenizer(sentences, padding=True, return_tensors="pt")
    return encoded["input_ids"], encoded["attention_mask"]


torch.set_grad_enabled(False)
tokenizer, eager = AutoTokenizer.from_pretrained(NAME), Embedder().eval()
question, answers = encode([QUESTION]), encode(ANSWERS)

axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
program = torch.export.export(eager, answers, dynamic_shapes=[axes, axes])
start = time.perf_counter()
model = topi.frontend.from_exported_program(program)
print(f"Imported in {time.perf_counter() - start:.1f} s.\n\n{QUESTION}")

scores = model(*answers) @ model(*question)[0]
for score, answer in sorted(zip(scores.tolist(), ANSWERS), reverse=True):
    print(f"{score:6.2f}  {answer}")

print()
for inputs in (question, answers):
    want = eager(*inputs)
    torch.testing.assert_close(model(*inputs), want, rtol=0, atol=1e-4 * want.abs().max().item())
    ours, theirs = (min(timeit.repeat(lambda: run(*inputs), number=1, repeat=20)) * 1e3 for run in (model, eager))
    print(f"{tuple(inputs[0].shape)} tokens: {ours:.1f} ms, and {theirs:.1f} ms in eager PyTorch, with the same result")
