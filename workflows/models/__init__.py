from workflows.models.attempt import Attempt, Event, KeptFile, LostAttempt, Results, Stray
from workflows.models.bundle import Bundle
from workflows.models.choices import AttemptState, JobState, Outcome, Problem, Progress, Resolution
from workflows.models.idempotency import IdempotencyRecord
from workflows.models.job import SETTINGS, Barrier, Dependency, Input, Job, Output, SiteJob, Tag
from workflows.models.notice import Notice, Occasion, Subscription, Webhook
from workflows.models.product import Ingredient, Origin, Product
from workflows.models.rule import Rule
from workflows.models.workflow import Demand, JobCount, Review, Rollback, SiteShare, Summary, Workflow
