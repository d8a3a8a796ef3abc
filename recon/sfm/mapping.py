"""From a view graph to cameras and points, through COLMAP's global and incremental mappers."""

import shutil
from pathlib import Path

import pycolmap
from pycolmap import Reconstruction

from recon.sfm.checks import unsupported
from recon.sfm.graph import ViewGraph, camera_of
from recon.sfm.job import counted

TRACKS_A_VIEW, LONGEST_TRACK = 100, 30  # that place the cameras, before all the others refine them
FEWEST_POINTS = 15  # that place a photo
GROWTH = 1.2  # between adjustments of the whole model
TOLERANCE, ITERATIONS = 1e-4, 20
MOST_FOR_DIRECT_SOLVER = 300  # cameras; its time grows as their cube


def size(model: Reconstruction) -> int:
    return model.num_reg_images() if model.num_points3D() else 0


def map_together(graph: ViewGraph) -> Reconstruction:
    """Rough poses, from averaged rotations and the longest tracks."""
    options = pycolmap.GlobalPipelineOptions(num_threads=graph.job.threads, random_seed=0)
    mapper = options.mapper
    mapper.track_required_tracks_per_view, mapper.skip_retriangulation = TRACKS_A_VIEW, True
    mapper.track_max_num_views_per_track, mapper.ba_num_iterations = LONGEST_TRACK, 2
    _hasten(mapper.bundle_adjustment)
    folder = _scratch(graph)
    database = graph.calibrated(folder)
    return _largest(pycolmap.global_mapping(database, ".", folder, options))


def map_in_turn(graph: ViewGraph) -> Reconstruction:
    """Slower, but it copes with few matches and with a wrong focal length."""
    options = _options(graph)
    options.mapper.init_min_num_inliers = 50
    return _largest(pycolmap.incremental_mapping(graph.database, ".", _scratch(graph), options))


def completed(graph: ViewGraph, posed: Reconstruction, is_rough: bool = False) -> Reconstruction:
    """Triangulates all matches, drops the cameras that they do not bear out, and places all that it can."""
    if not size(posed):
        return posed
    mapper = _Mapper(graph, posed)
    if is_rough:
        mapper.refine()
        mapper.drop_unsupported()
    mapper.grow()
    mapper.refine()
    mapper.drop_unsupported()
    return mapper.finish()


def add_frames(graph: ViewGraph, model: Reconstruction, frames: list[int]) -> None:
    """Places each against the model's points, which stay as they are."""
    cache, rules = graph.loaded(), _options(graph).get_mapper()
    rules.abs_pose_max_error = rules.filter_max_reproj_error
    mapper = pycolmap.IncrementalMapper(cache)
    mapper.begin_reconstruction(model)
    for key in counted([frame + 1 for frame in frames]):
        if model.exists_image(key) and not model.image(key).has_pose:
            mapper.register_next_image(rules, key)
    mapper.end_reconstruction(False)
    model.update_point_3d_errors()


def adjust(model: Reconstruction) -> None:
    bundle = pycolmap.BundleAdjustmentOptions(print_summary=False)
    bundle.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    bundle.ceres.solver_options.num_threads = 1
    _hasten(bundle)
    pycolmap.bundle_adjustment(model, bundle)


class _Mapper:
    def __init__(self, graph: ViewGraph, posed: Reconstruction) -> None:
        self.graph, self.options = graph, _options(graph)
        self.rules, self.triangulation = self.options.get_mapper(), self.options.get_triangulation()
        self.cache = graph.loaded()
        self.model = model = Reconstruction()
        model.load(self.cache)
        for key in filter(model.exists_image, sorted(posed.reg_image_ids())):
            image = model.image(key)
            camera_of(image).params = list(camera_of(posed.image(key)).params)
            model.frame(image.frame_id).rig_from_world = posed.image(key).cam_from_world()
            model.register_frame(image.frame_id)
        self.mapper = pycolmap.IncrementalMapper(self.cache)
        self.mapper.begin_reconstruction(model)
        for key in model.reg_image_ids():
            self.mapper.triangulate_image(self.triangulation, key)

    def refine(self) -> None:
        if size(self.model) < 2:
            return
        bundle = self.options.get_global_bundle_adjustment()
        bundle.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
        _hasten(bundle)
        self.mapper.iterative_global_refinement(1, 0, self.rules, bundle, self.triangulation, True)

    def drop_unsupported(self) -> None:
        for key in unsupported(self.model, self.cache.correspondence_graph):
            self.mapper.observation_manager.deregister_frame(self.model.image(key).frame_id)
        self.mapper.end_reconstruction(False)
        self.mapper.begin_reconstruction(self.model)

    def grow(self) -> None:
        mapper, adjusted = self.mapper, size(self.model)
        while adjusted >= 2:
            candidates = mapper.find_next_images(self.rules, False)
            key = next((key for key in candidates if mapper.register_next_image(self.rules, key)), None)
            if key is None:
                return
            mapper.triangulate_image(self.triangulation, key)
            bundle = self.options.get_local_bundle_adjustment()
            mapper.iterative_local_refinement(1, 0, self.rules, bundle, self.triangulation, key)
            if size(self.model) >= GROWTH * adjusted:
                self.refine()
                adjusted = size(self.model)

    def finish(self) -> Reconstruction:
        """Points that only two photos see cannot vouch for a camera, but help training to start."""
        self.triangulation.ignore_two_view_tracks = False
        for key in self.model.reg_image_ids():
            self.mapper.triangulate_image(self.triangulation, key)
        self.mapper.filter_points(self.rules)
        self.mapper.end_reconstruction(False)
        self.model.update_point_3d_errors()
        return self.model


def _options(graph: ViewGraph) -> pycolmap.IncrementalPipelineOptions:
    options = pycolmap.IncrementalPipelineOptions(
        num_threads=graph.job.threads,
        random_seed=0,
        extract_colors=False,
        min_model_size=3,
        structure_less_registration_fallback=False,
        ba_local_max_refinements=1,
        ba_local_max_num_iterations=10,
        ba_local_function_tolerance=1e-3,
        ba_global_max_refinements=1,
        ba_global_max_num_iterations=ITERATIONS,
        ba_global_function_tolerance=TOLERANCE,
        ba_global_frames_ratio=GROWTH,
        ba_global_points_ratio=2 * GROWTH,
    )
    options.mapper.abs_pose_min_num_inliers = FEWEST_POINTS
    options.mapper.ba_global_ignore_redundant_points3D = True
    return options


def _hasten(bundle: pycolmap.BundleAdjustmentOptions) -> None:
    solver = bundle.ceres.solver_options
    solver.function_tolerance, solver.max_num_iterations = TOLERANCE, ITERATIONS
    bundle.ceres.auto_select_solver_type = True
    bundle.ceres.max_num_images_direct_dense_cpu_solver = MOST_FOR_DIRECT_SOLVER - 1
    bundle.ceres.max_num_images_direct_sparse_cpu_solver = MOST_FOR_DIRECT_SOLVER


def _largest(models: dict[int, Reconstruction]) -> Reconstruction:
    return max(models.values(), key=size, default=Reconstruction())


def _scratch(graph: ViewGraph) -> Path:
    shutil.rmtree(folder := graph.folder / "scratch", ignore_errors=True)
    folder.mkdir()
    return folder
