from tests.field.conftest import learner_for as learner_for
