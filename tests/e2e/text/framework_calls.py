"""Calls the daemon at a URL with LangChain's and LlamaIndex's classes, and prints what they give.

Usage: framework_calls.py URL QUERY TEXT...
"""

import asyncio
import json
import sys

from huggingface_hub import InferenceClient
from langchain_huggingface import HuggingFaceEndpointEmbeddings
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor.tei_rerank import TextEmbeddingInference

url, query, *texts = sys.argv[1:]

langchain = HuggingFaceEndpointEmbeddings(model="unused")
langchain.client = InferenceClient(model=f"{url}/embed")
llama_index = TextEmbeddingsInference(model_name="unused", base_url=url)
nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
best = TextEmbeddingInference(top_n=2, base_url=url).postprocess_nodes(nodes, query_str=query)

embeddings = [
    langchain.embed_documents(texts),
    llama_index.get_text_embedding_batch(texts),
    asyncio.run(llama_index.aget_text_embedding_batch(texts)),
]
print(json.dumps({"embeddings": embeddings, "best": [[node.text, node.score] for node in best]}))
