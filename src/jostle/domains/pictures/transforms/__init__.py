"""The transforms that a picture's threat may hold."""

from jostle.domains.pictures.transforms import rotate
from jostle.domains.pictures.transforms.transform import Transform

# Several are applied in this order.
TRANSFORMS: dict[str, Transform] = {transform.name: transform for transform in (rotate.Rotate(),)}
