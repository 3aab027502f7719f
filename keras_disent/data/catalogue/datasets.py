"""The catalogue's entries: each dataset's source, authors, licence and manual download instructions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from keras_disent.data.catalogue import originals
from keras_disent.data.image_set import ImageSet
from keras_disent.data.labels import normalize_identifier


@dataclasses.dataclass(frozen=True)
class Dataset:
    """One entry of the catalogue.

    Attributes:
        name: Its name in `load`.
        credit: Its authors.
        licence: Its terms, as its source states them. NOTICE.md says where.
        manual_download: How to download it without this library.
        splits: Its splits, or its domains.
        has_domains: Whether the splits are domains that share their classes.
        numbered_class_count: If nonzero, the classes are named 0, 1, ..., whatever names a copy gives them.
        aliases: Other names of its directory.
        hub: Its address on the Hugging Face Hub, at a pinned revision.
        tfds: Its name in TensorFlow Datasets, which downloads it if it has no `hub`.
        files: For each split, the files that its authors publish.
        read_files: The reader of those files.
        is_sampled: Whether it has no splits of its own, so that ours are random samples.
        has_border: Whether its images are published with GTSRB's border, which `load` crops off.
        appearance: A description of its images, for the model cards.
    """

    name: str
    credit: str
    licence: str
    manual_download: str = ""
    splits: tuple[str, ...] = ("train", "test")
    has_domains: bool = False
    numbered_class_count: int = 0
    aliases: tuple[str, ...] = ()
    hub: str = ""
    tfds: str = ""
    files: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    read_files: Callable[[Sequence[Path], str, str], ImageSet] | None = None
    is_sampled: bool = False
    has_border: bool = False
    appearance: str = ""

    def is_named(self, directory_name: str) -> bool:
        """Whether `directory_name` names this dataset. The Hub's cache has `datasets--USER--NAME`."""
        names = map(normalize_identifier, (self.name, *self.aliases))
        return normalize_identifier(directory_name.rpartition("--")[2]) in names


MNIST = Dataset(
    "mnist",
    credit="LeCun, Cortes and Burges",
    licence="CC BY-SA 3.0",
    manual_download="download the four *-ubyte.gz files, or the Parquet files of huggingface.co/datasets/ylecun/mnist",
    numbered_class_count=10,
    hub="hf://datasets/ylecun/mnist@77f3279092a1c1579b2250db8eafed0ad422088c/mnist",
    tfds="mnist",
    files={
        "train": ("train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"),
        "test": ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"),
    },
    read_files=originals.read_mnist,
    appearance="one handwritten digit, white on black, centred, and about 70% as tall as the image",
)
UNKNOWN_TERMS = "no licence known"
DATASETS = {
    dataset.name: dataset
    for dataset in [
        MNIST,
        Dataset(
            "usps",
            credit="Hull 1994",
            licence=UNKNOWN_TERMS,
            manual_download="download the Parquet files of huggingface.co/datasets/flwrlabs/usps",
            numbered_class_count=10,
            hub="hf://datasets/flwrlabs/usps@a391e3772a155d93b803d9e31b270c02b0d69b08",
            appearance="one handwritten digit, white on black, that fills the image's height",
        ),
        Dataset(
            "svhn",
            credit="Netzer et al. 2011",
            licence="non-commercial use only",
            manual_download="download train_32x32.mat and test_32x32.mat from ufldl.stanford.edu/housenumbers",
            numbered_class_count=10,
            aliases=("svhn_cropped",),
            hub="hf://datasets/ufldl-stanford/svhn@f9e1717d73324ebbc1ece84267ccd80d0aca0690/cropped_digits",
            tfds="svhn_cropped",
            files={"train": ("train_32x32.mat",), "test": ("test_32x32.mat",)},
            read_files=originals.read_svhn,
            appearance="a square crop of a house number, with the digit to read in the middle, "
            "nearly as tall as the crop",
        ),
        Dataset(
            "gtsrb",
            credit="Stallkamp et al. 2011",
            licence="free to use, with a request to cite it; no licence",
            manual_download="download the train and test Parquet files of huggingface.co/datasets/tanganke/gtsrb",
            numbered_class_count=43,
            hub="hf://datasets/tanganke/gtsrb@ea889fff70dda7b09e94a4b207dded438deca549",
            has_border=True,
            appearance="a colour photo of one German traffic sign, cropped to the sign",
        ),
        Dataset(
            "synsigns",
            credit="Moiseev et al. 2013",
            licence=UNKNOWN_TERMS,
            manual_download="unpack the authors' archive (synthetic_data/, with train/ and train_labelling.txt)",
            splits=("train",),
            numbered_class_count=43,
            aliases=("synthetic_data", "synth_signs"),
            files={"train": ("train_labelling.txt",)},
            read_files=originals.read_synsigns,
        ),
        Dataset(
            "office31",
            credit="Saenko et al. 2010",
            licence=UNKNOWN_TERMS,
            manual_download="unpack domain_adaptation_images.tar.gz (Google Drive id 0B4IapRTv9pJ1WGZVd1VDMmhwdlE, "
            "MD5 1b536d114869a5a8aa4580b89e9758fb)",
            splits=("amazon", "dslr", "webcam"),
            has_domains=True,
            aliases=("office", "domain_adaptation_images"),
        ),
        Dataset(
            "office_home",
            credit="Venkateswara et al. 2017",
            licence="fair use, for non-commercial research and education",
            manual_download="unpack the authors' OfficeHomeDataset_10072016.zip, or download the Parquet files of "
            "huggingface.co/datasets/flwrlabs/office-home",
            splits=("art", "clipart", "product", "real_world"),
            has_domains=True,
            aliases=("OfficeHomeDataset_10072016", "OfficeHomeDataset"),
            hub="hf://datasets/flwrlabs/office-home@d430d44779e929b335be368ab3456484e5de36bb",
        ),
        Dataset(
            "pacs",
            credit="Li et al. 2017",
            licence=UNKNOWN_TERMS,
            manual_download="unpack the authors' images (one directory for each domain), or download the Parquet "
            "file of huggingface.co/datasets/flwrlabs/pacs",
            splits=("photo", "art", "cartoon", "sketch"),
            has_domains=True,
            aliases=("kfold",),
            hub="hf://datasets/flwrlabs/pacs@394113073258ead631f617d2e13bb377c0715c4b",
        ),
        Dataset(
            "plants",
            credit="PlantVillage (Hughes and Salathé 2015); PlantDoc (Singh et al. 2020)",
            licence=f"{UNKNOWN_TERMS} (PlantVillage); CC BY 4.0 (PlantDoc)",
            manual_download="clone github.com/spMohanty/PlantVillage-Dataset and "
            "github.com/pratikkayal/PlantDoc-Dataset",
            splits=("lab", "field"),
            has_domains=True,
        ),
        Dataset(
            "waste",
            credit="TrashNet (Thung and Yang 2016); RealWaste (Single et al. 2023)",
            licence="MIT (TrashNet); CC BY-NC-SA 4.0 (RealWaste)",
            manual_download="unpack dataset-resized.zip of github.com/garythung/trashnet, and clone "
            "github.com/sam-single/realwaste,",
            splits=("studio", "landfill"),
            has_domains=True,
        ),
        Dataset(
            "sar",
            credit="SAMPLE (Lewis et al. 2019)",
            licence="approved for public release, with unlimited distribution",
            manual_download="clone github.com/benjaminlewis-afrl/SAMPLE_dataset_public",
            splits=("synthetic", "measured"),
            has_domains=True,
            aliases=("SAMPLE_dataset_public",),
        ),
        Dataset(
            "steel",
            credit="NEU-DET (Song and Yan 2013); X-SDD (Feng et al. 2021)",
            licence=UNKNOWN_TERMS,
            manual_download="unpack the authors' NEU-DET (with IMAGES/) and X-SDD (with datas/)",
            splits=("neu", "xsdd"),
            has_domains=True,
        ),
        Dataset(
            "shapes3d",
            credit="Burgess and Kim 2018",
            licence="Apache-2.0",
            manual_download="download 3dshapes.h5 (github.com/deepmind/3d-shapes)",
            numbered_class_count=4,
            aliases=("3dshapes",),
            tfds="shapes3d",
            files={"train": ("3dshapes.h5",), "test": ("3dshapes.h5",)},
            read_files=originals.read_shapes3d,
            is_sampled=True,
        ),
        Dataset(
            "cars3d",
            credit="Reed et al. 2015",
            licence=UNKNOWN_TERMS,
            manual_download="unpack the authors' nips2015-analogy-data.tar.gz (data/cars/car_NNN_mesh.mat)",
            numbered_class_count=183,
            aliases=("cars", "nips2015-analogy-data"),
            appearance="one of its 183 car models, rendered on white from one of 96 views",
        ),
        Dataset(
            "digits",
            credit="LeCun, Cortes and Burges; Hull 1994; Netzer et al. 2011; Alpaydin and Kaynak 1998",
            licence="CC BY-SA 3.0 (MNIST); non-commercial use only (SVHN)",
            splits=("train", "test", "paper"),
            appearance="one digit, handwritten or printed, in any ink on any paper, at least half as tall as the image",
        ),
        Dataset(
            "toy_shapes",
            credit="keras-disent",
            licence="Apache-2.0",
            appearance="a drawn scene of one shape before a wall, as `toy_shapes` makes them",
        ),
        Dataset(
            "biased_mnist",
            credit=f"{MNIST.credit}, coloured after Bertoin and Rachelson",
            licence=MNIST.licence,
            splits=("train", "test", "mixed"),
            appearance="a handwritten 0 or 1 as in MNIST, in colour on black",
        ),
        Dataset("mnist_sample", credit=MNIST.credit, licence=MNIST.licence),
        Dataset("sklearn_digits", credit="Alpaydin and Kaynak 1998, through scikit-learn", licence="CC BY 4.0"),
    ]
}
