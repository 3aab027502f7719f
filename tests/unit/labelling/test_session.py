"""The labelling session: persistence, random draws and the estimate."""

import numpy as np
import pytest

import keras_disent as kd
from keras_disent.data.labelled import read_labelled
from keras_disent.errors import UserError
from keras_disent.labelling.label_file import LabelFile
from keras_disent.labelling.session import SKIPPED
from tests.unit.labelling.conftest import CLASS_NAMES, answer_truthfully, make_images


def test_a_restart_restores_the_state_after_any_sequence_of_answers(create_session):
    session, random = create_session(labels_per_refit=4), np.random.default_rng(0)
    for action in random.choice(["label", "skip", "undo", "change"], 40, p=[0.65, 0.1, 0.15, 0.1]):
        if action == "label" or not session.answers:
            answer_truthfully(session, 1)
        elif action == "skip":
            session.set_answer(session.select_next_row(), SKIPPED)
        else:
            row = int(random.choice(list(session.answers)))
            session.set_answer(row, None if action == "undo" else "new, class", session.answers[row])
    restarted = create_session(labels_per_refit=4)
    assert len(session.get_state()["curve"]) >= 3
    assert (restarted.answers, restarted.get_state()) == (session.answers, session.get_state())


def test_the_tenth_label_refits_and_undo_reverts_it(create_session):
    session = create_session()
    answer_truthfully(session, 9)
    before = session.get_state()
    (row,) = answer_truthfully(session, 1)
    assert (before["curve"], before["labels_until_refit"]) == ([], 1)
    assert (len(session.learner.labelled_rows), session.get_state()["labels_until_refit"]) == (10, 10)
    session.set_answer(row, None, session.answers[row])
    assert session.get_state() == before


def test_training_reads_the_labels_and_the_random_draws(create_session, target):
    session = create_session()
    session.set_answer(session.select_next_row(), SKIPPED)
    rows = answer_truthfully(session, 10)
    labelled = read_labelled(session.label_file.path, target, False, CLASS_NAMES)
    assert labelled.paths == target.take(rows).paths
    assert [labelled.class_names[label] for label in labelled.labels] == [CLASS_NAMES[row % 3] for row in rows]
    is_random = labelled.factors["sampled_at_random"]
    assert is_random[[3, 6, 9]].all()
    assert is_random.sum() == session.get_state()["curve"][-1]["random_count"] < 6


def test_the_random_sample_does_not_depend_on_active_selection(create_session):
    samples = []
    for random_fraction in 1, 0.3:
        session = create_session(random_fraction=random_fraction)
        order = answer_truthfully(session, 60)
        records = session.label_file.read_records()
        samples.append([row for row, record in zip(order, records, strict=True) if record.sampling == "random"])
        session.label_file.path.unlink()
    all_random, mixed = samples
    assert len(mixed) > 0.3 * 60  # draws that were already labelled count too
    assert set(mixed) == set(all_random[: len(mixed)])


def test_the_interval_does_not_credit_a_row_with_its_own_label(create_session):
    images = kd.data.as_image_set(make_images(200, 0, tint=0)[0])  # the labels are independent of the pixels
    session = create_session(images=images, random_fraction=1)
    answer_truthfully(session, 60)
    estimate = session.get_state()["curve"][-1]
    assert estimate["random_count"] == 60
    assert estimate["low"] < 1 / 3 < estimate["high"] < 0.6


def test_the_curve_scores_every_refit_on_the_same_random_draws(create_session):
    session = create_session(random_fraction=1)
    rows = answer_truthfully(session, 30)
    curve = session.get_state()["curve"]
    assert [(point["label_count"], point["random_count"]) for point in curve] == [(n, 30) for n in (0, 10, 20, 30)]
    assert curve[0]["value"] == pytest.approx(np.mean(np.array(rows) % 3 == 2), abs=0.02)  # the model's only class
    assert curve[0]["high"] < curve[-1]["low"]


def test_the_plateau_follows_three_refits_without_change(create_session):
    session = create_session()
    answer_truthfully(session, 30)
    assert not session.has_plateaued()  # the first refit changed two thirds of the predictions
    answer_truthfully(session, 20)
    assert session.has_plateaued()


def test_trained_labels_stay_in_the_file_but_are_not_asked_or_scored_again(create_session, target):
    first = create_session()
    trained_rows = answer_truthfully(first, 20)
    second = create_session(read_labelled(first.label_file.path, target, False, CLASS_NAMES))
    assert second.get_state()["curve"] == []
    assert set(answer_truthfully(second, 70)) == set(range(90)) - set(trained_rows)
    assert second.select_next_row() is None
    assert (second.label_count, len(second.label_file.read_records())) == (90, 90)
    assert second.get_state()["curve"][-1]["random_count"] == 70


def test_an_unseen_answer_of_another_tab_is_not_overwritten(create_session):
    session = create_session()
    for _ in range(2):  # a repeated request is harmless
        session.set_answer(5, CLASS_NAMES[0])
    with pytest.raises(UserError, match="Another tab has labelled this image '<b>x</b>'"):
        session.set_answer(5, CLASS_NAMES[1])
    session.set_answer(5, CLASS_NAMES[1], expected=CLASS_NAMES[0])
    assert create_session().answers == {5: CLASS_NAMES[1]}


@pytest.mark.parametrize("name", [" ", "a\0b", '["a", "b"]', "x" * 201, "-1"])
def test_a_class_name_that_training_would_refuse_is_refused_at_once(create_session, name):
    session = create_session()
    with pytest.raises(UserError):
        session.set_answer(0, name)
    assert not session.label_file.path.exists()


def test_an_edit_by_another_program_is_kept(create_session):
    session = create_session()
    answer_truthfully(session, 1)
    session.label_file.path.write_text("edited")
    with pytest.raises(UserError, match="Another program changed"):
        answer_truthfully(session, 1)
    assert (session.label_file.path.read_text(), len(session.answers)) == ("edited", 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na.png,cat\n", "is not a UTF-8 table"),
        (b"\xff\xfe", "is not a UTF-8 table"),
        (b"path,label,sampling\na.png,cat,active\n", "a.png, which is not in the target"),
    ],
)
def test_a_foreign_file_is_refused(create_session, tmp_path, content, message):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        create_session()


def test_a_second_writer_is_refused(tmp_path):
    with LabelFile(tmp_path / "labels.csv"), pytest.raises(UserError, match="Another keras-disent label process"):
        LabelFile(tmp_path / "labels.csv").__enter__()
