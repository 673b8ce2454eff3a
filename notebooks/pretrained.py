"""Download a pretrained model from Hugging Face, for the notebooks that use one."""

import os
import warnings

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # for the progress bars, which are off
    from huggingface_hub import get_session, hf_hub_download, hf_hub_url, try_to_load_from_cache


def download(model: str, files: list[str]) -> None:
    """Put a model's files in Hugging Face's cache, unless they are there, and print their size."""
    if not all(try_to_load_from_cache(model, file) for file in files):
        try:  # with no network this fails at once, where a download would try for 24 seconds
            get_session().head(hf_hub_url(model, files[0]), timeout=10)
        except Exception as error:  # its class depends on the version of huggingface_hub
            raise ConnectionError(
                f"This notebook needs the model {model}, and could not reach Hugging Face. Check "
                "your network and run this cell again. Once downloaded, it works offline."
            ) from error
    size = sum(os.path.getsize(hf_hub_download(model, file)) for file in files)
    print(f"{model} is ready: {max(size / 1e6, 1):.0f} MB")
