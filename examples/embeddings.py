"""A vector for each line of text, from all-MiniLM-L6-v2, which each process loads only once.

python examples/embeddings.py examples/data/harbour.txt vectors

First run `pip install huggingface_hub numpy onnxruntime 'tokenizers>=1'` on this machine. The
model, of 90 MB, is downloaded once. It reaches the workers as side files, and the packages follow.
"""

import os
import sys

import numpy

import overhand

MODEL, FILES = "Xenova/all-MiniLM-L6-v2", ["onnx/model.onnx", "tokenizer.json"]
LONGEST_TEXT = 256  # in tokens, as the model was trained


class Embedder:
    def __enter__(self):
        import onnxruntime
        from tokenizers import Padding, Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(str(overhand.file("tokenizer.json")))
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(LONGEST_TEXT)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # That is this slot's share of the cores. Left to itself, each slot would use them all.
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
        self.session = onnxruntime.InferenceSession(str(overhand.file("model.onnx")), options)
        return self

    def __exit__(self, *error):
        del self.session

    def __call__(self, texts):
        encoded = self.tokenizer.encode_batch(texts)
        ids = numpy.array([text.ids for text in encoded])
        mask = numpy.array([text.attention_mask for text in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": numpy.zeros_like(ids)}
        totals = (self.session.run(None, inputs)[0] * mask[:, :, None]).sum(axis=1)
        return {"text": texts, "vector": totals / numpy.linalg.norm(totals, axis=1, keepdims=True)}


def model_files(**options):
    from huggingface_hub import hf_hub_download

    return [hf_hub_download(MODEL, name, **options) for name in FILES]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    lines = overhand.read(sys.argv[1]).filter(str.strip).with_settings(files=model_files())
    lines.map_batches(Embedder(), size=32).write(sys.argv[2], overhand.Parquet())
