"""Point clouds and meshes as PLY, GLB, OBJ and STL files, in the input's coordinates."""

import io
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from recon.data.place import place_comments, place_entry, place_of
from recon.data.scene import Similarity
from recon.export.files import replacing, staging
from recon.export.splats import FINE_STEP, float32_step, warn_if_coarse
from recon.extras import import_extra

UNLIT = "KHR_materials_unlit"
GL_POINTS, GL_LINEAR = 0, 9729
SAMPLER = {"magFilter": GL_LINEAR, "minFilter": GL_LINEAR}  # mipmaps would mix neighbouring charts


@dataclass(frozen=True)
class Texture:
    uv: np.ndarray  # (N, 2) in [0, 1], from the top left
    image: np.ndarray  # (H, W, 3) sRGB bytes


@dataclass(frozen=True)
class ColoredMesh:
    """A mesh, or with no faces a point cloud, in the normalised frame."""

    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3), outwards
    colors: np.ndarray  # (N, 3): sRGB in [0, 1]
    faces: np.ndarray | None = None  # (F, 3), anticlockwise seen from outside
    texture: Texture | None = None  # in the place of the colours


def write_ply(surface: ColoredMesh, transform: Similarity, path: Path) -> None:
    """Positions are doubles where floats would lose detail."""
    kind, dtype = (
        ("double", "<f8") if float32_step(transform) * transform.scale > FINE_STEP else ("float", "<f4")
    )
    vertices = np.empty(len(surface.points), [("point", dtype, 3), ("normal", "<f4", 3), ("color", "u1", 3)])
    vertices["point"] = transform.to_input(surface.points)
    vertices["normal"] = surface.normals
    vertices["color"] = (255 * surface.colors).round()
    header = [
        "ply",
        "format binary_little_endian 1.0",
        *(f"comment {text}" for text in place_comments(transform)),
    ]
    header.append(f"element vertex {len(vertices)}")
    for type_name, names in [(kind, "x y z"), ("float", "nx ny nz"), ("uchar", "red green blue")]:
        header += [f"property {type_name} {name}" for name in names.split()]
    body = vertices.tobytes()
    if surface.faces is not None:
        header += [f"element face {len(surface.faces)}", "property list uchar int vertex_indices"]
        faces = np.empty(len(surface.faces), [("count", "u1"), ("corners", "<i4", 3)])
        faces["count"], faces["corners"] = 3, surface.faces
        body += faces.tobytes()
    with replacing(path) as partial:
        partial.write_bytes("\n".join([*header, "end_header", ""]).encode("ascii") + body)


def write_glb(surface: ColoredMesh, transform: Similarity, path: Path) -> None:
    """An unlit material, since the colours already hold the light.

    Vertices are stored about the scene's centre, which goes into the node's translation and so stays exact.
    """
    trimesh = import_extra("trimesh", "mesh")
    mesh = _trimesh(surface, surface.points / transform.scale)
    if surface.texture is None:  # trimesh's own colours are bytes, too coarse for linear ones
        srgb = surface.colors
        mesh.vertex_attributes["_LINEAR"] = np.where(
            srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4
        )
    else:
        mesh.visual = _texture_visuals(surface.texture, trimesh.visual.material.PBRMaterial())

    def finish(buffers: dict[Any, bytes], tree: dict[str, Any]) -> None:
        (primitive,) = tree["meshes"][0]["primitives"]
        shading: dict[str, Any] = {"metallicFactor": 0}
        if surface.texture is None:
            primitive["attributes"]["COLOR_0"] = primitive["attributes"].pop("_LINEAR")
        else:  # trimesh would encode it at a low quality
            buffers["texture"], shading["baseColorTexture"] = _jpeg(surface.texture.image), {"index": 0}
            tree["images"] = [{"bufferView": len(buffers) - 1, "mimeType": "image/jpeg"}]
            tree["textures"], tree["samplers"] = [{"source": 0, "sampler": 0}], [SAMPLER]
        primitive |= {"material": 0} | ({"mode": GL_POINTS} if surface.faces is None else {})
        tree["materials"] = [
            {"doubleSided": True, "pbrMetallicRoughness": shading, "extensions": {UNLIT: {}}}
        ]
        tree["extensionsUsed"], tree["asset"]["generator"] = [UNLIT], "recon"
        tree["asset"] |= {"extras": place_entry(place)} if (place := place_of(transform)) else {}

    scene = trimesh.Scene()
    scene.add_geometry(mesh, transform=trimesh.transformations.translation_matrix(transform.centre))
    with replacing(path) as partial:
        partial.write_bytes(
            trimesh.exchange.gltf.export_glb(scene, include_normals=True, buffer_postprocessor=finish)
        )


def _jpeg(image: np.ndarray) -> bytes:
    """Padded to whole words, as a GLB's parts are."""
    Image.fromarray(image).save(encoded := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return encoded.getvalue() + bytes(-encoded.tell() % 4)


def write_obj(surface: ColoredMesh, transform: Similarity, path: Path) -> None:
    """A texture goes into the files that `obj_companions` names."""
    trimesh = import_extra("trimesh", "mesh")
    mesh, (library, _) = _trimesh(surface, transform.to_input(surface.points)), obj_companions(path)
    if surface.texture is None:
        mesh.visual.vertex_colors = (255 * surface.colors).round().astype(np.uint8)
    else:
        white, black = (255, 255, 255, 255), (0, 0, 0, 255)
        material = trimesh.visual.material.SimpleMaterial(
            Image.fromarray(surface.texture.image),
            diffuse=white,
            ambient=white,
            specular=black,
            name=library.stem,
        )
        mesh.visual = _texture_visuals(surface.texture, material)
    digits = max(6, 6 + round(math.log10(transform.scale)))
    text, companions = trimesh.exchange.obj.export_obj(
        mesh, include_normals=True, return_texture=True, digits=digits, mtl_name=library.name, header=None
    )
    text = "".join(f"# {comment}\n" for comment in place_comments(transform)) + text
    with staging(path.parent, path) as folder:
        for name, content in (companions | {path.name: text.encode()}).items():
            (folder / name).write_bytes(content)


def obj_companions(path: Path) -> list[Path]:
    """The material and the image. Their names are plain, since an OBJ has no way to quote them."""
    stem = re.sub(r"[^\w.-]", "_", path.stem)
    return [path.with_name(f"{stem}_texture{suffix}") for suffix in (".mtl", ".png")]


def write_stl(surface: ColoredMesh, transform: Similarity, path: Path) -> None:
    warn_if_coarse(float32_step(transform), transform, path)
    with replacing(path) as partial:
        partial.write_bytes(_trimesh(surface, transform.to_input(surface.points)).export(file_type="stl"))


def _trimesh(surface: ColoredMesh, points: np.ndarray) -> Any:
    """A cloud's points are listed in threes as if they were faces, since trimesh's clouds have no normals."""
    count = len(points)
    faces = np.resize(np.arange(count), (-(-count // 3), 3)) if surface.faces is None else surface.faces
    return import_extra("trimesh", "mesh").Trimesh(
        points, faces, vertex_normals=surface.normals, process=False
    )


def _texture_visuals(texture: Texture, material: Any) -> Any:
    from_bottom_left = [0, 1] + [1, -1] * texture.uv
    return import_extra("trimesh", "mesh").visual.TextureVisuals(from_bottom_left, material)
