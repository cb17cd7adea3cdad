"""Download problems of CFDBench (Apache-2.0) from Hugging Face. latentda reads the zips as they are."""

import argparse

from huggingface_hub import snapshot_download

FILES = {"cavity": "cavity.zip", "dam": "dam.zip", "tube": "tube.zip", "cylinder": "cylinder/*.zip"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("problems", nargs="+", choices=FILES)
    arguments = parser.parse_args()
    patterns = [FILES[problem] for problem in arguments.problems]
    snapshot_download(
        "chen-yingfa/CFDBench", repo_type="dataset", local_dir=arguments.folder, allow_patterns=patterns
    )


if __name__ == "__main__":
    main()
