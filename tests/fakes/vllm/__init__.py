class ModelRegistry:
    @staticmethod
    def register_model(architecture, model):
        pass
