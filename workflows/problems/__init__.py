"""Problems' causes, the advice for them, and the decisions of rules. Nothing here touches the database."""
