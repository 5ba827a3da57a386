"""Finding images that show the same pixels: copies, recompressed copies and overlapping crops of one scene."""

import hashlib

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial import cKDTree

_MIN_SIZE_FOR_OVERLAPS = 64  # pixels; smaller images have too little detail to tell an overlap from a similar scene
_KEYPOINTS_PER_IMAGE = 96
_PATCH_OFFSETS = np.arange(-6, 7, 4)  # pixels from a keypoint to the samples of its descriptor, along each axis
_NEIGHBOUR_COUNT = 5
_MAX_TREE_SIZE = 2**18  # descriptors
_MIN_OVERLAP = 0.1  # of an image's area
_MIN_CORRELATION = 0.8  # of high-frequency detail, within the overlap


def group_duplicates(pixels: np.ndarray) -> np.ndarray:
    """Return (images,) group numbers for (images, size, size, 3) `pixels`. Images that share content share a group."""
    first_index_by_hash: dict[bytes, int] = {}
    pairs = []
    for index, image in enumerate(pixels):
        digest = hashlib.sha256(image.tobytes()).digest()
        pairs.append((index, first_index_by_hash.setdefault(digest, index)))
    if pixels.shape[1] >= _MIN_SIZE_FOR_OVERLAPS:
        for first, second, row_shift, column_shift in _find_candidates(pixels, list(first_index_by_hash.values())):
            if _is_overlap(pixels[first], pixels[second], row_shift, column_shift):
                pairs.append((first, second))
    graph = sparse.coo_array((np.ones(len(pairs)), np.transpose(pairs)), shape=(len(pixels),) * 2)
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def _to_greyscale(image: np.ndarray) -> np.ndarray:
    return image @ np.full(3, 1 / 3, np.float32)


def _detect_keypoints(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (keypoints, 2) positions and (keypoints, 16) unit descriptors of the strongest blobs."""
    smooth = ndimage.gaussian_filter(_to_greyscale(image), 1.5)
    strength = np.abs(smooth - ndimage.gaussian_filter(smooth, 2.5))
    margin = _PATCH_OFFSETS[-1] + 1
    is_peak = (strength == ndimage.maximum_filter(strength, 5)) & (strength > 0.5)
    positions = np.argwhere(is_peak[margin:-margin, margin:-margin]) + margin
    positions = positions[np.argsort(-strength[*positions.T], kind="stable")[:_KEYPOINTS_PER_IMAGE]]
    rows, columns = positions.T[..., None, None]
    patches = smooth[rows + _PATCH_OFFSETS[:, None], columns + _PATCH_OFFSETS]
    patches = patches.reshape(len(positions), _PATCH_OFFSETS.size**2)
    patches -= patches.mean(axis=1, keepdims=True)
    return positions, patches / (np.linalg.norm(patches, axis=1, keepdims=True) + 1e-6)


def _find_candidates(pixels: np.ndarray, image_indices: list[int]) -> list[list[int]]:
    """Return rows (first image, second image, row shift, column shift) on which several keypoint matches agree."""
    keypoints = [_detect_keypoints(pixels[index]) for index in image_indices]
    keypoint_images = np.repeat(image_indices, [len(positions) for positions, _ in keypoints])
    positions, descriptors = (np.concatenate(arrays) for arrays in zip(*keypoints, strict=True))
    if len(positions) < _NEIGHBOUR_COUNT:
        return []
    neighbours = _find_neighbours(descriptors, _MAX_TREE_SIZE)
    matches = np.column_stack([np.arange(len(positions)).repeat(_NEIGHBOUR_COUNT), neighbours.ravel()])
    matches = np.unique(np.sort(matches), axis=0)
    first, second = matches[keypoint_images[matches[:, 0]] != keypoint_images[matches[:, 1]]].T
    votes = np.column_stack([keypoint_images[first], keypoint_images[second], positions[second] - positions[first]])
    # Keypoints lie on whole pixels, so one true shift appears as up to four adjacent ones.
    scaled_votes = votes * [10, 10, 1, 1]  # so that votes for different images are never adjacent
    vote_counts = cKDTree(scaled_votes).query_ball_point(scaled_votes, 1.5, return_length=True)
    return np.unique(votes[vote_counts >= 2], axis=0).tolist()


def _find_neighbours(descriptors: np.ndarray, max_tree_size: int) -> np.ndarray:
    """Return (descriptors, neighbours) indices of approximate nearest neighbours.

    A tree slows as it grows, so a large set is halved along its principal axis. That separates few true matches, and
    an overlap needs only two of its many.
    """
    if len(descriptors) <= max_tree_size:
        return cKDTree(descriptors).query(descriptors, k=_NEIGHBOUR_COUNT, eps=2)[1]
    principal_axis = np.linalg.eigh(np.cov(descriptors.T))[1][:, -1]
    neighbours = np.empty((len(descriptors), _NEIGHBOUR_COUNT), int)
    for half in np.array_split(np.argsort(descriptors @ principal_axis), 2):
        neighbours[half] = half[_find_neighbours(descriptors[half], _MAX_TREE_SIZE // 16)]
    return neighbours


def _is_overlap(first: np.ndarray, second: np.ndarray, row_shift: int, column_shift: int) -> bool:
    size = len(first)
    height = size - abs(row_shift)
    width = size - abs(column_shift)
    if height * width < _MIN_OVERLAP * size**2:
        return False
    first_detail = _extract_detail(first[max(-row_shift, 0) :, max(-column_shift, 0) :][:height, :width])
    second_detail = _extract_detail(second[max(row_shift, 0) :, max(column_shift, 0) :][:height, :width])
    threshold = _MIN_CORRELATION * np.linalg.norm(first_detail) * np.linalg.norm(second_detail)
    return bool(first_detail @ second_detail > threshold)


def _extract_detail(image: np.ndarray) -> np.ndarray:
    """Return the band-pass filtered brightness as a vector."""
    smooth = ndimage.uniform_filter(_to_greyscale(image), 2)
    return (smooth - ndimage.uniform_filter(smooth, 5)).ravel()
