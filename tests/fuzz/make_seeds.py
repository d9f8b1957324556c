"""Writes the files in seeds/. The links there, to fixtures, are made by hand."""

import base64
import io
import json
import re
import struct
import tempfile
from pathlib import Path

import gguf
import h2.connection
import numpy as np
import onnx
import soundfile
from PIL import Image
from tritonclient.grpc import service_pb2

SEEDS = Path(__file__).parent / "seeds"
ROOT = Path(__file__).parents[2]


def dump(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def tensor(datatype, shape, **rest):
    return {"name": datatype.lower(), "datatype": datatype, "shape": shape, **rest}


def json_seeds():
    numbers = [
        tensor("FP32", [2, 2], data=[[1.5, -2e-40], [3.4028235e38, float("nan")]]),
        tensor("FP16", [2], data=[65504, float("-inf")]),
        tensor("FP64", [2], data=[0.1, 1.7976931348623157e308]),
        tensor("INT64", [2], data=[-(2**63), 2**63 - 1]),
        tensor("UINT8", [0, 3], data=[]),
        tensor("BOOL", [], data=[True]),
    ]
    parameters = {"i": -1, "u": 2**64 - 1, "d": 0.5, "s": "t", "b": True, "n": None}
    outputs = [{"name": "y", "parameters": {"binary_data": False, "classification": 2}}]
    yield "numbers", dump({"id": "7", "inputs": numbers, "parameters": parameters})

    texts = [tensor("BYTES", [2], data=['é\n"\0', "\U0001f600"])]
    yield "texts", json.dumps({"inputs": texts, "outputs": outputs, "x": [{}]}).encode()

    parts = [("BOOL", b"\7"), ("BYTES", b"\2\0\0\0ab"), ("UINT64", b"12345678")]
    inputs = [tensor(t, [1], parameters={"binary_data_size": len(part)}) for t, part in parts]
    head = {"inputs": inputs, "parameters": {"binary_data_output": True}}
    yield "binary", dump(head) + b"\0" + b"".join(part for _, part in parts)
    yield "raw", b"\0" + bytes(range(12))


def protobuf_seeds():
    def request(**fields):
        return service_pb2.ModelInferRequest(model_name="m", **fields).SerializeToString(
            deterministic=True
        )

    fields = {
        "BOOL": ("bool", [True, False]),
        "INT8": ("int", [-128, 5]),
        "INT64": ("int64", [-1, 2**62]),
        "UINT16": ("uint", [1, 65535]),
        "UINT64": ("uint64", [0, 2**63]),
        "FP32": ("fp32", [1.5, -2]),
        "FP64": ("fp64", [1e300, 0]),
        "BYTES": ("bytes", [b"", b"a\0\xff"]),
    }
    typed = [tensor(t, [2], contents={f"{f}_contents": data}) for t, (f, data) in fields.items()]
    yield "typed", request(id="7", inputs=typed)

    values = {"bool": True, "int64": -1, "uint64": 2, "double": 0.5, "string": "é"}
    yield (
        "raw",
        request(
            inputs=[tensor("FP16", [1, 2]), tensor("BYTES", [1])],
            outputs=[{"name": "y", "parameters": {"classification": {"int64_param": 2}}}],
            parameters={kind: {f"{kind}_param": value} for kind, value in values.items()},
            raw_input_contents=[b"1234", b"\2\0\0\0ab"],
        ),
    )


def message(body, flag=0):
    return struct.pack(">BI", flag, len(body)) + body


def grpc_seeds():
    yield "unary", b"\0\3" + message(b"hello")
    yield "stream", b"\1\7" + message(b"") + message(b"abc", 1) + message(b"x" * 40)
    yield "backlog", b"\1\0" + message(b"a") * 80 + message(b"x" * 1100)


def http_seeds():
    post = b"POST /a?b HTTP/1.1\r\nHost: x\r\n"
    sized = post + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\nab"
    yield "pipelined", b"\0" + sized + b"GET / HTTP/1.0\r\n\r\n"
    yield (
        "chunked",
        b"\x10" + post + b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\nA: b\r\n\r\n",
    )

    head = [(":method", "POST"), (":scheme", "http"), (":path", "/a"), (":authority", "x")]
    client = h2.connection.H2Connection()
    client.initiate_connection()
    client.send_headers(1, [*head, ("content-type", "application/grpc"), ("grpc-timeout", "9H")])
    client.send_headers(3, [*head, ("content-length", "2")])
    client.send_data(1, message(b"abc") * 2, pad_length=2)
    client.send_data(3, b"ab", end_stream=True)
    client.send_headers(5, head)
    client.ping(b"12345678")
    client.increment_flow_control_window(100, 1)
    client.reset_stream(5)
    client.end_stream(1)
    client.close_connection()
    yield "http2", b"\x40" + client.data_to_send()


def generation_seeds():
    def request(path, **fields):
        return path.encode() + b"\0" + dump({"max_tokens": 3, "seed": 1} | fields)

    def said(role, content, **more):
        return {"role": role, "content": content} | more

    schema = {"type": "object", "properties": {"a": {"type": "string"}}}
    function, parts = {"name": "f", "parameters": schema}, [{"type": "text", "text": "é\0"}]
    call = {"name": "f", "arguments": '{"a":1}'}
    calls = [{"id": "c", "type": "function", "function": call}]

    turns = [said("developer", "a"), said("assistant", None, tool_calls=calls, reasoning="r")]
    turns += [said("tool", parts, tool_call_id="c")]
    chat = {"messages": turns, "tools": [{"type": "function", "function": function}], "n": 2}
    chat |= {"stream": True, "stream_options": {"include_usage": True}, "reasoning_effort": "low"}
    yield "chat", request("/v1/chat/completions", **chat, logprobs=True, top_logprobs=1)

    scoring = {"prompt": ["a é", [5, 6]], "echo": True, "logprobs": 2, "logit_bias": {"7": 1.5}}
    yield "completions", request("/v1/completions", **scoring, stop=["x"], best_of=1, top_p=0.5)

    items = [said("user", parts), {"type": "function_call", "call_id": "c"} | call]
    items += [{"type": "function_call_output", "call_id": "c", "output": "o"}]
    options = {"instructions": "i", "tools": [{"type": "function"} | function], "stream": True}
    yield "responses", request("/v1/responses", input=items, tool_choice="none", **options)

    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    turns = [said("assistant", [{"type": "thinking", "thinking": "t"}, use])]
    turns += [said("user", [{"type": "tool_result", "tool_use_id": "c", "content": parts}])]
    options = {"tools": [{"name": "f", "input_schema": schema}], "thinking": {"type": "enabled"}}
    yield "messages", request("/v1/messages", messages=turns, system=parts, stream=True, **options)
    turns = [said("user", "a"), said("assistant", "b")]
    yield "count", request("/v1/messages/count_tokens", messages=turns)

    settings = {"parameters": {"stop": ["x"]}, "temperature": "0.5", "id": "r"}
    yield "triton", request("/v2/models/m/generate_stream", text_input="a", **settings)


def text_seeds():
    def request(path, **fields):
        return path.encode() + b"\0" + dump(fields)

    cuts = {"truncate": True, "truncation_direction": "Left"}
    shaping = {"model": "qwen3-embedder", "prompt_name": "query", "dimensions": 3}
    texts = ["the dog", 'é\n"\0\U0001f600', "a " * 70]
    yield "openai", request("/v1/embeddings", input=texts, encoding_format="base64", user=None)
    yield "openai-ids", request("/v1/embeddings", input=[[2, 7, 3], [5]], encoding_format="float")
    yield "embed", request("/embed", inputs="the dog", normalize=False, **shaping, **cuts)
    others = {"input_type": "search_query", "truncate": "START", "output_dimension": 3}
    others |= {"embedding_type": ["float"], "late_chunking": False, "parameters": {}}
    yield "embed-by-path", request("/models/qwen3-embedder/embed", inputs="a", **others)
    yield "embed-ids", request("/embed", inputs=[2, 7, 3], truncate=False)
    yield "rerank", request("/rerank", query="a", texts=texts, raw_scores=True, return_text=True)
    yield "rerank-documents", request("/rerank", query="a", documents=["b"], **cuts)
    yield "predict", request("/predict", inputs=["a", "b"], model="distilbert-classifier")
    yield "predict-batch", request("/predict", inputs=[["a"], ["b"]], raw_scores=True)
    yield "tokenize", request("/tokenize", inputs=texts[:2], add_special_tokens=False)

    limits = {"top_n": 1, "max_tokens_per_doc": 4096, "rank_fields": ["text"]}
    documents = ["b", {"text": "c", "title": [{}]}]
    yield (
        "cohere",
        request("/v2/rerank", query="a", documents=documents, return_documents=True, **limits),
    )

    def task(name, inputs, **parameters):
        return name, request(f"/models/bert.{name}", inputs=inputs, parameters=parameters)

    long = "Marie Curie moved to Zürich \U0001f600. " * 8
    windows = {"doc_stride": 4, "max_seq_len": 50, "handle_impossible_answer": True}
    yield task("entities", [long, ""], aggregation_strategy="max", stride=3, ignore_labels=["PER"])
    yield task("answers", {"question": "Who?", "context": long}, top_k=2, **windows)
    yield task("masks", "a [MASK] in [MASK]", top_k=2, targets=["in", "Zürich"])
    yield task("candidates", "a", candidate_labels=["b", "c"], hypothesis_template="{{a}} {}")


PBTXT = r"""name: "m"  # a comment
platform: 'onnxruntime' "_onnx"
max_batch_size: 0x8
default_model_filename: "a\x41\101\n.onnx"
input [{ name: "x" data_type: TYPE_FP32 dims: [-1, 3] reshape: { shape: [3, -1] } }]
output < name: "y"; data_type: TYPE_INT64, dims: 1 label_filename: "labels.txt" >
version_policy: { specific: { versions: [1, 3] } }
instance_group [{ count: 2 kind: KIND_CPU }]
dynamic_batching { preferred_batch_size: [4] max_queue_delay_microseconds: 100 }
parameters { key: "a" value: { string_value: "b" } }
"""

ENSEMBLE = """platform: "ensemble" max_batch_size: 2
input { name: "x" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
output { name: "y" data_type: TYPE_STRING dims: [-1] }
ensemble_scheduling { step [
  { model_name: "b" input_map { key: "i" value: "t" } output_map { key: "o" value: "y" } },
  { model_name: "a" model_version: 2
    input_map { key: "i" value: "x" } output_map { key: "o" value: "t" } } ] }
"""

SEQUENCES = """sequence_batching {
  direct { minimum_slot_utilization: 0.5f }
  control_input { name: "s" control { kind: CONTROL_SEQUENCE_END fp32_false_true: [0, 1e0] } }
  state { input_name: "h" output_name: "hn" dims: [-1] initial_state { zero_data: true } } }
"""


def image_seeds():
    picture = Image.fromarray(np.arange(11 * 19 * 3, dtype=np.uint8).reshape(11, 19, 3))
    exif = Image.Exif()
    exif[0x112] = 6

    def saved(image, kind, **options):
        image.save(file := io.BytesIO(), kind, **options)
        return file.getvalue()

    yield "turned.jpg", saved(picture, "JPEG", exif=exif)
    yield "inks.jpg", saved(picture.convert("CMYK"), "JPEG", progressive=True)
    yield "turned.png", saved(picture.quantize(7), "PNG", exif=exif)
    yield "wide.png", saved(picture.convert("L").convert("I;16"), "PNG")
    yield "turned.webp", saved(picture, "WEBP", xmp=b'tiff:Orientation="7"')
    frames = {"save_all": True, "append_images": [picture.rotate(9)]}
    yield "animated.webp", saved(picture.convert("RGBA"), "WEBP", lossless=True, **frames)
    yield "url", b"data:image/png;base64," + base64.b64encode(saved(picture.convert("1"), "PNG"))


def pbtxt_seeds():
    yield "text", PBTXT.encode()
    yield "ensemble", ENSEMBLE.encode()
    yield "sequences", SEQUENCES.encode()
    port = {"name": "x", "data_type": "TYPE_FP32", "dims": ["-1", 3]}
    yield (
        "json",
        dump(
            {
                "backend": "onnxruntime",
                "maxBatchSize": 4,
                "input": [port],
                "version_policy": {"latest": {"num_versions": 2}},
                "model_transaction_policy": {"decoupled": False},
                "parameters": {"a": {"string_value": "b"}},
            }
        ),
    )


GRAPHS = {
    "dense": """g (float[n,2] x) => (float[n,2] y)
        <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}> {
        p = MatMul(x, w)  s = Add(p, b)  t = Tanh(s)  l = LayerNormalization(t, b, b)
        m = Softmax(l)  y = Gemm<transB=1>(m, w, b) }""",
    "shapes": """g (float[n,k,4] x, int64[n] ids) => (float[n,?] y, float[n,k,4] z)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] rest = {-1}> {
        s = Shape(x)  h = Slice(s, zero, one)  c = Concat<axis=0>(h, rest)
        t = Transpose<perm=[0,2,1]>(x)  y = Reshape(t, c)
        g = Gather(x, ids)  r = ReduceMean(g, one)  z = Expand(r, s) }""",
    "windows": """g (float[n,1,8,8] x) => (float[n,1,?,?] y)
        <float[1,1,2,2] w = {1,2,3,4}, float[4] k = {1,1,2,2}, int64[8] p = {0,0,1,1,0,0,1,1}> {
        a = Pad<mode="reflect">(x, p)  c = Conv<strides=[2,1], pads=[1,0,1,0]>(a, w)
        m = MaxPool<kernel_shape=[2,2]>(c)  r = Resize<mode="linear">(m, , k)
        y = ConvTranspose(r, w) }""",
    "trees": """g (float[n,2] x) => (string[n] y, float[n,2] p) {
        i = ai.onnx.ml.Imputer<imputed_value_floats=[1.0, 2.0]>(x)
        y, p = ai.onnx.ml.TreeEnsembleClassifier<classlabels_strings=["no", "yes"],
            nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2], nodes_featureids=[1,0,0],
            nodes_modes=["BRANCH_LT", "LEAF", "LEAF"], nodes_values=[0.5, 0.0, 0.0],
            nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], post_transform="LOGISTIC",
            class_treeids=[0,0], class_nodeids=[1,2], class_ids=[0,0], class_weights=[1.0, -1.0]>(i)
        }""",
    "svm": """g (int64[n] x) => (int64[n] y, float[n,2] p) {
        h = ai.onnx.ml.OneHotEncoder<cats_int64s=[3, 1]>(x)
        y, p = ai.onnx.ml.SVMClassifier<classlabels_ints=[0, 1], vectors_per_class=[1, 1],
            support_vectors=[1.0, 0.0, 0.0, 1.0], coefficients=[1.0, -1.0], rho=[0.5], prob_a=[1.0],
            prob_b=[0.5], kernel_type="RBF", kernel_params=[0.5, 0.0, 3.0]>(h) }""",
    "words": """g (string[n] x) => (float[n,2] y) <string[1] end = {"!"}> {
        c = StringConcat(x, end)
        l = StringNormalizer<case_change_action="LOWER", stopwords=["A"]>(c)
        t = com.microsoft.Tokenizer<tokenexp="[a-z]+", mark=0, mincharnum=1, pad_value="#">(l)
        y = TfIdfVectorizer<mode="TFIDF", min_gram_length=1, max_gram_length=2, max_skip_count=1,
            pool_strings=["a", "a", "b"], ngram_counts=[0, 1], ngram_indexes=[1, 0],
            weights=[0.5, 2.0]>(t) }""",
    "loops": """g (float[2,2] x) => (float[?] y, float[?] z) <int64 n = {2}, float t = {0}> {
        s = SplitToSequence(x)
        r = Loop(n, , s) <body = b (int64 i, bool c, seq(float[?,2]) v)
            => (bool d, seq(float[?,2]) w) {
            e = SequenceAt(v, i)  m = ReduceSum<keepdims=0>(e)  k = Less(m, t)  d = Identity(c)
            f = If(k) <then_branch = a () => (float[?,2] p) { p = Concat<axis=0>(e, x) },
                       else_branch = b () => (float[?,2] q) { q = Neg(e) }>
            w = SequenceInsert(v, f) }>
        a = ConcatFromSequence<axis=0>(r)  y = Unique(a)  h = Less(t, y)  z = Compress(y, h) }""",
    "calls": """g (float[2,2] x) => (float[2,2] y) <bool c = {1}> {
        e = Einsum<equation="ij,jk->ik">(x, x)
        y = If(c) <then_branch = a () => (float[2,2] p) { p = local.f<slope=0.5>(e) },
                   else_branch = b () => (float[2,2] q) { q = Neg(e) }> }
        <domain: "local", opset_import: ["": 20]>
        f <slope> (i) => (o) { o = LeakyRelu<alpha: float = @slope>(i) }""",
}


def onnx_seeds():
    def parse(graph):
        return onnx.parser.parse_model(
            '<ir_version: 9, opset_import: ["": 20, "local": 1]>' + graph
        )

    for name, graph in GRAPHS.items():
        yield name, parse(graph).SerializeToString()

    model = parse(GRAPHS["dense"])
    weight, bias = model.graph.initializer
    for each in weight, bias:
        each.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(each), each.name))
    onnx.external_data_helper.set_external_data(weight, "weights", offset=8, length=16)
    weight.ClearField("raw_data")
    yield "external", model.SerializeToString()


def safetensors_seeds():
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, dtype, size in zip(
        "abcde", ["F32", "F16", "BF16", "F64", "I8"], [4, 2, 2, 8, 1], strict=True
    ):
        offsets = [len(data), len(data) + 2 * size]
        header[name] = {"dtype": dtype, "shape": [2, 1], "data_offsets": offsets}
        data += bytes(range(2 * size))
    yield "types", struct.pack("<Q", len(dump(header))) + dump(header) + data


def gguf_file(model, tokens, types, **keys):
    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, "llama")
        writer.add_tokenizer_model(model)
        writer.add_token_list(tokens)
        writer.add_token_types(types)
        for key, value in keys.items():
            getattr(writer, f"add_{key}")(value)
        writer.add_tensor("norm", np.ones(3, np.float32))
        blocks = np.ones((2, 18), np.uint8)
        writer.add_tensor("matrix", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return Path(file.name).read_bytes()


def gguf_seeds():
    tokens = ["<s>", "[X]", "a", "b", "ab", "Ġ", "Ġab", "[PAD]"]
    keys = {"tokenizer_pre": "llama-bpe", "token_merges": ["a b", "Ġ ab"], "bos_token_id": 0}
    yield "merges", gguf_file("gpt2", tokens, [3, 4, 1, 1, 1, 1, 1, 5], **keys)

    tokens = ["<unk>", "<s>", "</s>", "<0x0A>", "a", "b", "ab", "▁", "▁ab"]
    keys = {"token_scores": [-1.0 * id_ for id_ in range(9)], "add_eos_token": True}
    yield "scores", gguf_file("llama", tokens, [2, 3, 3, 6, 1, 1, 1, 1, 1], **keys)


def decoder_file(architecture, keys, layer, others):
    """One layer that is 4 wide. Its tensors have these shapes, besides those that all have."""
    sizes = {"context_length": 8, "embedding_length": 4, "feed_forward_length": 2, "block_count": 1}
    sizes |= {"attention.head_count": 2, "attention.layer_norm_rms_epsilon": 1e-3}
    layer = {"attn_norm": [4], "attn_output": [4, 4], "ffn_norm": [4]} | layer
    shapes = {"token_embd": [5, 4], "output_norm": [4]} | others
    shapes |= {f"blk.0.{name}": shape for name, shape in layer.items()}

    with tempfile.NamedTemporaryFile() as file:
        writer = gguf.GGUFWriter(file.name, architecture)
        for key, value in (sizes | keys).items():
            writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("gpt-2")
        writer.add_token_list(["<|end|>", "a", "b", "ab", "Ġ"])
        writer.add_token_types([3, 1, 1, 1, 1])
        writer.add_token_merges(["a b"])
        writer.add_eos_token_id(0)
        writer.add_chat_template("{{ messages[0].content }}")
        writer.add_float32("general.sampling.temp", 0.5)
        for name, shape in shapes.items():
            values = np.cos(np.arange(np.prod(shape))).reshape(shape)
            writer.add_tensor(f"{name}.weight", values.astype(np.float16))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return Path(file.name).read_bytes()


def decoder_seeds():
    keys = {"expert_count": 3, "expert_used_count": 2, "attention.head_count_kv": 1}
    keys |= {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.0}
    layer = {"attn_q": [4, 4], "attn_k": [2, 4], "attn_v": [2, 4], "ffn_gate_inp": [3, 4]}
    layer |= {"ffn_gate_exps": [3, 2, 4], "ffn_up_exps": [3, 2, 4], "ffn_down_exps": [3, 4, 2]}
    yield "experts", decoder_file("llama", keys, layer, {"output": [5, 4], "rope_freqs": [1]})

    keys = {"rope.scaling.original_context_length": 3, "attention.sliding_window": 2}
    layer = {"attn_qkv": [12, 4], "ffn_up": [4, 4], "ffn_down": [4, 2]}
    factors = {"rope_factors_long": [1], "rope_factors_short": [1]}
    yield "longrope", decoder_file("phi3", keys, layer, factors)

    layer |= {"ffn_up": [2, 4]}
    keys = {"attention.layer_norm_epsilon": 1e-3}
    yield "positions", decoder_file("gpt2", keys, layer, {"position_embd": [8, 4]})

    layer |= {"ffn_gate": [2, 4], "attn_q_norm": [2], "attn_k_norm": [2]}
    layer |= {"post_attention_norm": [4], "post_ffw_norm": [4]}
    keys = {"attention.sliding_window": 2, "attention.sliding_window_pattern": [True]}
    yield "windows", decoder_file("gemma3", keys | {"final_logit_softcapping": 3.0}, layer, {})


def charsmap():
    """A double array that maps A to xy."""
    units = np.zeros(66, "<u4")
    units[65] = (65 ^ 1) << 10 | 0x100 | 65
    units[1] = 1 << 31
    return base64.b64encode(struct.pack("<I", units.nbytes) + units.tobytes() + b"xy\0").decode()


def tokenizer_seeds():
    def part(kind, **fields):
        return {"type": kind, **fields}

    decoders = [
        part("Replace", pattern={"String": "▁"}, content=" "),
        part("ByteFallback"),
        part("Fuse"),
        part("Strip", content=" ", start=1, stop=0),
    ]

    def tokenizer(model, normalizers, pre_tokenizers, post_processor):
        flags = {"single_word": True, "lstrip": True, "rstrip": True, "normalized": True}
        return dump(
            {
                "added_tokens": [{"id": 12, "content": "[X]", "special": False, **flags}],
                "normalizer": part("Sequence", normalizers=normalizers),
                "pre_tokenizer": part("Sequence", pretokenizers=pre_tokenizers),
                "post_processor": post_processor,
                "decoder": part("Sequence", decoders=decoders),
                "model": model,
            }
        )

    def bpe(mark, **options):
        tokens = [
            "<s>",
            "</s>",
            "<unk>",
            mark,
            "a",
            "b",
            "c",
            "ab",
            mark + "ab",
            "<0x41>",
            "1",
            ".",
        ]
        vocab = {token: i for i, token in enumerate(tokens)}
        return part("BPE", vocab=vocab, merges=["a b", f"{mark} ab"], unk_token="<unk>", **options)

    ends = {"cls": ["<s>", 0], "sep": ["</s>", 1]}
    words = r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
    yield (
        "bytes.json",
        tokenizer(
            bpe("Ġ", ignore_merges=True),
            [part("NFC")],
            [
                part("Split", pattern={"Regex": words}, behavior="Isolated", invert=False),
                part("ByteLevel", add_prefix_space=True, trim_offsets=True, use_regex=True),
            ],
            part("RobertaProcessing", trim_offsets=True, add_prefix_space=True, **ends),
        ),
    )
    yield (
        "fallback.json",
        tokenizer(
            bpe("▁", byte_fallback=True, fuse_unk=True),
            [
                part("NFKD"),
                part("StripAccents"),
                part("Lowercase"),
                part("Prepend", prepend="▁"),
                part("Replace", pattern={"String": " "}, content="▁"),
            ],
            [
                part("Digits", individual_digits=True),
                part("Punctuation", behavior="MergedWithNext"),
            ],
            part("BertProcessing", **ends),
        ),
    )
    pieces = ["<s>", "</s>", "<unk>", "▁", "a", "b", "c", "ab", "▁ab", "xy", "1", "."]
    yield (
        "unigram.json",
        tokenizer(
            part("Unigram", unk_id=2, vocab=[[piece, -i / 2] for i, piece in enumerate(pieces)]),
            [
                part("Precompiled", precompiled_charsmap=charsmap()),
                part("Strip", strip_left=False, strip_right=True),
                part("Replace", pattern={"Regex": " {2,}"}, content=" "),
            ],
            [part("WhitespaceSplit"), part("Metaspace", replacement="▁", prepend_scheme="first")],
            part("BertProcessing", **ends),
        ),
    )


def encode_seeds():
    text = " Ab's  12 c<s>ab [X] e\u0301İΣ ﬁ 中한\U0001f600\r\n".encode()
    for number in range(len(list((SEEDS / "tokenizer").iterdir()))):
        yield f"whole-{number}", bytes([number, 3, 0]) + text
    yield "pair", bytes([0, 15, 9]) + text + b"\xff" + text


CHECKPOINT_FILES = re.findall(r'"(.+)"', (SEEDS.parent / "checkpoint_files.inc").read_text())


def checkpoint_seeds():
    def read(fixture, name):
        path = ROOT / "tests/fixtures/checkpoints" / fixture / name
        return json.loads(path.read_text()) if path.exists() else None

    def checkpoint(fixture, others):
        files = {name: dump(value) for name in CHECKPOINT_FILES if (value := read(fixture, name))}
        files |= others
        return b"\0".join([fixture.encode(), *(files.get(name, b"") for name in CHECKPOINT_FILES)])

    for fixture in [
        "distilbert-dense",
        "llama-sharded-bf16",
        "modernbert-classifier",
        "mpnet-embedder",
        "qwen3-embedder",
        "xlm-roberta-reranker",
    ]:
        yield fixture, checkpoint(fixture, {})

    t5 = (ROOT / "tests/fixtures/generators/t5").iterdir()
    yield "t5", checkpoint("t5", {path.name: path.read_bytes() for path in t5})

    llama = read("llama-sharded-bf16", "config.json")
    sampling = dump({"eos_token_id": [2, 5], "temperature": 0.5, "top_k": 4, "num_beams": 1})
    for family, settings in {
        "mistral": {"sliding_window": 2, "layer_types": ["sliding_attention", "full_attention"]},
        "granite": {"residual_multiplier": 0.5, "logits_scaling": 2},
        "smollm3": {"no_rope_layers": [1, 0]},
    }.items():
        config = dump(llama | settings | {"model_type": family})
        files = {"config.json": config, "generation_config.json": sampling}
        yield family, checkpoint("llama-sharded-bf16", files)

    def retriever(fixture, model_type, module, settings, sentence, others=None):
        paths = {"Transformer": "", module: "1_Pooling"}
        modules = [{"type": f"sentence_transformers.{k}", "path": paths[k]} for k in paths]
        files = {
            "config_sentence_transformers.json": {"model_type": model_type} | (others or {}),
            "config.json": read(fixture, "config.json") | {"tie_word_embeddings": True},
            "modules.json": modules,
            "1_Pooling/config.json": settings,
            "sentence_bert_config.json": sentence,
        }
        return checkpoint(fixture, {name: dump(value) for name, value in files.items()})

    summing, masked = {"pooling_strategy": "sum"}, {"transformer_task": "fill-mask"}
    yield (
        "sparse",
        retriever(
            "roberta-masked-f16",
            "SparseEncoder",
            "SpladePooling",
            summing,
            masked,
            {"max_active_dims": 3},
        ),
    )

    mask = {"skiplist_words": ["a"], "skiplist_tasks": ["query"], "keep_only_token_ids": [0, 2]}
    expanding = {"query_expansion": {"strategy": "min", "length": 8, "token": "<unk>"}}
    pylate = {"query_prefix": "a ", "document_length": 9, "truncate_dim": 4}
    yield (
        "colbert",
        retriever("bert-embedder", "ColBERT", "MultiVectorMask", mask, expanding, pylate),
    )

    words, causal = (
        {"true_token_id": 5, "false_token_id": 6},
        {"transformer_task": "text-generation"},
    )
    yield "causal", retriever("qwen3-embedder", "CrossEncoder", "LogitScore", words, causal)

    vocabulary = read("bert-embedder", "tokenizer.json")["model"]["vocab"]
    ends = {"cls_token": "<s>", "sep_token": "</s>", "pad_token": "<pad>", "mask_token": "<unk>"}
    older = {
        "vocab.txt": "\n".join(sorted(vocabulary, key=vocabulary.get)).encode(),
        "special_tokens_map.json": dump(ends | {"unk_token": {"content": "<unk>"}}),
        "added_tokens.json": dump({"<pad>": vocabulary["<pad>"]}),
        "tokenizer_config.json": dump({"tokenizer_class": "BertTokenizer", "do_lower_case": True}),
    }
    yield "wordpiece", checkpoint("bert-embedder", older)

    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", "a", "b", "ab"]
    older = {
        "vocab.json": dump({token: i for i, token in enumerate(tokens)}),
        "merges.txt": b"#version: 0.2\na b\n",
        "tokenizer_config.json": dump({"tokenizer_class": "RobertaTokenizer"}),
    }
    yield "merges", checkpoint("roberta-masked-f16", older)


CONFIG = """\ufeff# a comment\r
; another\r
model = a=b#c  # and one more
--model = "two words" # quoted
MAX_BODY_BYTES = 1.5 GiB
idle-timeout=2.5e1ms
threads = '2'
log-level = debug
precision = F16
access-log = 1
"""


def options_seeds():
    def start(file, flags=(), variables=()):
        return "\0".join([file, *flags, "", *variables]).encode()

    yield "file", start(CONFIG, ["--threads", "3"])
    yield "keys", start("# one on a line\nlisten=unix:a\r\n\tmodel=sk-0123456789 \n")
    triton = ["--http-port=1", "--allow-grpc", "false", "--model-store", "a", "--load-model=*"]
    yield "triton", start("", [*triton, "--model-control-mode=explicit", "--check-config"])
    variables = ["TENSORD_DEVICE=cpu,,cuda:0", "TENSORD_SHUTDOWN_GRACE=1m", "HOME=/a"]
    yield "variables", start("", ["--admin-listen", "[::1]:0"], variables)


def form_seeds():
    def form(parameters, boundary, *parts):
        body = "".join(f"--{boundary}\r\n{headers}\r\n\r\n{text}\r\n" for headers, text in parts)
        return f"multipart/form-data{parameters}\0{body}--{boundary}--\r\n".encode()

    field = 'Content-Disposition: form-data; name="model"', "whisper"
    file = 'Content-Disposition: form-data; filename="a\\";.wav"; name=file', "RIFF\r\n--"
    yield "plain", form("; boundary=b", "b", field, file)
    encoded = f"{field[0]}\r\nContent-Transfer-Encoding: 8bit", ""
    yield "quoted", form('; charset=utf-8; boundary="a b"', "a b", encoded)


def sound_seeds():
    def recording(rate, channels, **form):
        tone = np.sin(np.arange(rate // 10) * 0.3) / 2
        soundfile.write(file := io.BytesIO(), np.stack([tone] * channels, 1), rate, **form)
        return file.getvalue()

    yield "wav", recording(8000, 2, format="WAV", subtype="PCM_U8")
    yield "flac", recording(16000, 1, format="FLAC")
    yield "vorbis", recording(8000, 1, format="OGG", subtype="VORBIS")
    yield "opus", recording(16000, 1, format="OGG", subtype="OPUS")
    yield "mp3", b"ID3\4\0\0\0\0\0\2\0\0" + recording(16000, 1, format="MP3")


def telemetry_seeds():
    headers = ["00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "a=1, b@c=x y"]
    variables = [
        "OTEL_EXPORTER_OTLP_ENDPOINT=collector.invalid:4317/",
        "OTEL_EXPORTER_OTLP_PROTOCOL=grpc",
        "OTEL_EXPORTER_OTLP_HEADERS=a=b%20c, d=e",
        "OTEL_RESOURCE_ATTRIBUTES=team=caf%C3%A9",
        "OTEL_TRACES_SAMPLER=parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG=0.25",
        "OTEL_BSP_MAX_QUEUE_SIZE=100",
    ]
    yield "all", "\0".join([*headers, *variables, "", "\n\2\b\3"]).encode()


WRITERS = [
    json_seeds,
    protobuf_seeds,
    grpc_seeds,
    http_seeds,
    text_seeds,
    generation_seeds,
    image_seeds,
    form_seeds,
    sound_seeds,
    pbtxt_seeds,
    onnx_seeds,
    safetensors_seeds,
    gguf_seeds,
    tokenizer_seeds,
    encode_seeds,
    checkpoint_seeds,
    decoder_seeds,
    options_seeds,
    telemetry_seeds,
]

if __name__ == "__main__":
    for seeds in WRITERS:
        folder = SEEDS / seeds.__name__.removesuffix("_seeds")
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in seeds():
            (folder / name).write_bytes(content)
